"""Plan, train and wait: python examples/blocking.py SONGS MODEL RUN [STEPS]"""

import sys

import woodshed

data, model, out, *steps = sys.argv[1:]
length = int(steps[0]) if steps else None

try:
    print(f"This will take about {woodshed.plan(data, model=model, steps=length).seconds / 60:.1f} minutes.")
    result = woodshed.train(data=data, model=model, steps=length, out=out)
except woodshed.SettingsError as error:
    sys.exit(f"Change {error.argument}: {error}")

print(result.state, result.adapter, result.error or result.message, sep="\n")
sys.exit(result.exit_code)

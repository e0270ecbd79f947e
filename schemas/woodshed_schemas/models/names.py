"""How a model is named on the hub."""

import re

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")

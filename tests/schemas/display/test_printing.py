import json
import subprocess
import sys

import pytest

from woodshed_schemas.display.printing import command_prompt_word, shell_line


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\Música\demo-1.wav", r"C:\Música\demo-1.wav"),
        ("", '""'),
        (r"C:\R&B", r'"C:\R&B"'),
        ("a|b>c^d", '"a|b>c^d"'),
        ("C:\\my songs\\", '"C:\\my songs\\\\"'),
        ('12" & more', '"12"" & more"'),
        ("100% live", '"100% live"'),
        ("a%PATH%b", '"a"%"PATH"%"b"'),
    ],
)
def test_a_word_is_quoted_for_command_prompt(word, quoted):
    assert command_prompt_word(word) == quoted


def test_this_systems_shell_hands_over_every_word_as_it_was(tmp_path):
    words = ["R&B", "a|b>c^d", "my songs\\", '12" & more', "it's (live)", "100% live", "%PATH%", "*.wav", ""]
    line = shell_line([sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *words])
    done = subprocess.run(line, shell=True, capture_output=True, stdin=subprocess.DEVNULL, cwd=tmp_path)
    assert json.loads(done.stdout) == words

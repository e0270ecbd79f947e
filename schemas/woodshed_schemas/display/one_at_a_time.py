"""The only script of a report: a player that starts pauses the others, which HTML alone can't do."""

import base64
import hashlib

ON_PLAY = "for (const other of document.querySelectorAll('audio')) if (other !== event.target) other.pause()"
# For a content policy's script-src. It allows that handler and nothing else.
ON_PLAY_SOURCE = f"'unsafe-hashes' 'sha256-{base64.b64encode(hashlib.sha256(ON_PLAY.encode()).digest()).decode()}'"

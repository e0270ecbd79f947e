"""The programs that play what a run trains. Each family's settings list theirs, the usual one first."""

from typing import NamedTuple

PROGRAMS = {
    "acestep": "the ACE-Step app",
    "comfyui": "ComfyUI",
    "diffusers": "diffusers",
    "stable-audio": "Stability AI's stable-audio-3",
}


class Program(NamedTuple):
    name: str  # among PROGRAMS
    loading: str  # how it is given the export, in words that can follow "For ComfyUI,"
    needs_folder: bool = False

    @property
    def title(self) -> str:
        return PROGRAMS[self.name]


COMFYUI = Program("comfyui", "put the .safetensors file in models/loras and choose it in a Load LoRA node.")

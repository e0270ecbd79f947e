"""What nvidia-smi says of real cards, with the build of torch that each needs and whether its driver is too old."""

CARDS = [
    ("NVIDIA GeForce RTX 4070, 8.9, 581.29", "cu130", False),
    ("NVIDIA GeForce GTX 1660, 7.5, 580.65.06", "cu130", False),
    ("NVIDIA GeForce RTX 3060, 8.6, 566.36", "cu126", False),
    ("NVIDIA GeForce GTX 1080 Ti, 6.1, 581.29", "cu126", False),
    ("NVIDIA GeForce RTX 3090, 8.6, 581.29\nNVIDIA GeForce GTX 1060, 6.1, 581.29", "cu126", False),
    ("NVIDIA GeForce RTX 5080, 12.0, 572.16", "cu130", True),
    ("NVIDIA GeForce RTX 2060, 7.5, 516.94", "cu126", True),
    ("NVIDIA GeForce GTX 780, 3.5, 474.82", None, False),
    ("NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.", None, False),
]


def script_nvidia_smi(folder, listing):
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{listing}'\n")
    program.chmod(0o755)

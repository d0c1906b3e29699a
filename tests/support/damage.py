"""What a bad disk or a power cut does to a file, without a change to its time."""

import os


def flip(data):
    at = len(data) * 3 // 5
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGES = {
    "flip": flip,
    "zero": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "cut": lambda data: data[: data.rfind(b"\n", 0, len(data) // 2) + 1 or len(data) // 2],
    "empty": lambda data: b"",
}


def damage(path, how):
    status = path.stat()
    path.write_bytes(DAMAGES[how](path.read_bytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

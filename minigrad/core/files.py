"""Writing a file so that no error leaves half of one."""

import os

Path = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the file and then rename, so that the path always holds a whole file."""
    import shutil

    target = os.path.realpath(path)  # so that a link goes on pointing at the file
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"cannot save {os.fspath(path)}: there is no folder {folder}")
    partial = os.path.join(folder, f".minigrad-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        if os.path.exists(partial):
            os.remove(partial)

"""Text files that ship inside the package, such as word lists."""

from importlib.resources import files


def read_resource(path: str) -> str:
    """Return the text of the file at `path`, which is relative to the `hf_mpc` package.

    Remote code must pass `path` as a string literal, so that the export can embed the file.
    """
    return files("hf_mpc").joinpath(path).read_text(encoding="utf-8")

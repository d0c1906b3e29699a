"""The names of the text transforms. Their code is in `tokenizers/transforms/`."""

TRANSFORMS = {
    "caseops": ("lossless_caps_caseops_v1", "lossless_caps_v2"),
}
"""Each transform's name, which is also its module's, with its names in parameter-golf."""

IDENTITY = "identity"
"""What parameter-golf calls the absence of a transform."""
COMPANION_SUFFIX = ".transform"
"""Added to the name of a model's file, it gives the file that holds the model's saved options."""


def transform_name(written: object) -> str | None:
    """Return our name for a transform, or None for no transform. Raises ValueError."""
    if written in (None, "", IDENTITY):
        return None
    names = {each: name for name, others in TRANSFORMS.items() for each in (name, *others)}
    if isinstance(written, str) and written in names:
        return names[written]
    raise ValueError(f"the transform {written!r} is not implemented; use {' or '.join(names)}")


def listed_transform(written: str | None) -> str | None:
    """Like `transform_name`, but keep a name that we do not implement, as a manifest may have."""
    try:
        return transform_name(written)
    except ValueError:
        return written


def manifest_name(name: str) -> str:
    """Return the name by which parameter-golf's trainers know a transform, if they do."""
    return (*TRANSFORMS[name], name)[0]

"""A loader's options are its attributes, unless its code means something else by their names."""

import inspect
from typing import Any

from headrace._plan.options import OPTIONS, Options

# The options that a loader's attributes do not hold.
ASIDE = "_headrace_options"
# The mark of a loader that a program has asked of torch, and has got from patch().
FOR_TORCHS = "_headrace_for_torchs"
# Other loaders have attributes with these names and with values that would pass for options.
_COMMON_NAMES = {"channels_last", "device", "native", "profile", "record", "replay"}


def options_of(loader: Any, is_ours: bool) -> Options:
    aside = vars(loader).get(ASIDE, {})
    # A pickle from an earlier release lacks the newer ones.
    held = {name: vars(loader)[name] for name in OPTIONS if is_ours and name in vars(loader)}
    return Options(**held | aside)


def set_aside(loader: Any, options: dict[str, Any]) -> None:
    vars(loader)[ASIDE] = {**vars(loader).get(ASIDE, {}), **options}


def give(loader: Any, options: Options) -> None:
    """To a new loader. What its class or its constructor has already named stays as it is."""
    for name, value in vars(options).items():
        # Libraries ask a loader whether it has a device.
        is_hidden = name == "device" and value is None and FOR_TORCHS in vars(loader)
        if is_hidden or name in vars(loader) or hasattr(type(loader), name):
            set_aside(loader, {name: value})
        else:
            vars(loader)[name] = value


def _may_not_know_options(loader: object) -> bool:
    """Of the code that assigns: one of the loader's own methods, or a program for torch's."""
    if FOR_TORCHS in vars(loader):
        return True
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        is_method = code.co_varnames[:1] == ("self",) and code.co_name != "__setattr__"
        if is_method and frame.f_locals.get("self") is loader:
            return True
    return False


def before_assigning(loader: Any, name: str, value: object) -> None:
    """The name stops being the option's, if it is given a meaning of its own."""
    is_option = name in OPTIONS and name in vars(loader) and name not in vars(loader).get(ASIDE, ())
    if not is_option or "dataset" not in vars(loader):
        return
    try:
        Options(**{name: value})  # type: ignore[arg-type]
        is_own = name in _COMMON_NAMES and _may_not_know_options(loader)
    except (ValueError, RuntimeError):  # a tensor has no truth
        is_own = not isinstance(value, str) or _may_not_know_options(loader)  # or it is misspelt
    if is_own:
        set_aside(loader, {name: vars(loader)[name]})

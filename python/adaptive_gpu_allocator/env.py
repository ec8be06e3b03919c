"""How the program was started."""

from . import _variables

__all__ = [
    "ensure_auto_mode",
    "ensure_manual_mode_with_restart",
    "ensure_manual_mode_without_restart",
    "launched_from_agarun",
]

_AUTO = "AGA_ENABLE_AUTO"
_RESTART = "AGA_USE_RESTART"


def launched_from_agarun() -> bool:
    """Whether agarun started this program, with or without a broker."""
    return _variables.is_set("AGA_JOB_ID") or _variables.is_on("AGA_DISABLED")


def ensure_auto_mode() -> None:
    """Raises RuntimeError unless AGA_ENABLE_AUTO is 1."""
    _require(_AUTO, True, "automatic mode")


def ensure_manual_mode_without_restart() -> None:
    """Raises RuntimeError if AGA_ENABLE_AUTO or AGA_USE_RESTART is 1."""
    _require(_AUTO, False, "manual mode")
    _require(_RESTART, False, "manual mode without restart")


def ensure_manual_mode_with_restart() -> None:
    """Raises RuntimeError unless AGA_USE_RESTART is 1 and AGA_ENABLE_AUTO is not."""
    _require(_AUTO, False, "manual mode")
    _require(_RESTART, True, "manual mode with restart")


def _require(switch: str, on: bool, mode: str) -> None:
    if _variables.is_on(switch) != on:
        remedy = f"set {switch}=1" if on else f"unset {switch}"
        raise RuntimeError(f"this program is written for {mode}; {remedy}")

"""Lines for the user, on standard error."""

import sys
import sysconfig
import traceback

_NOT_THE_PROGRAM = (sysconfig.get_path("stdlib"), __file__.rpartition("/")[0], "<frozen ")

_topics_said: set[str] = set()


def say(line: str) -> None:
    print(f"aga: {line}", file=sys.stderr, flush=True)


def say_once(topic: str, line: str) -> None:
    """Says only the first line on a topic, for events that may repeat at every section."""
    if topic not in _topics_said:
        _topics_said.add(topic)
        say(line)


def with_place(reason: str) -> str:
    """Adds the line of the program that led here: the innermost one outside any library."""
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    outside = [place for place in stack if not place[0].startswith(_NOT_THE_PROGRAM)]
    own = [place for place in outside if "-packages/" not in place[0]]
    for file, line in own or [place for place in stack if "-packages/" in place[0]][-1:]:
        return f"{reason} ({file}:{line})"
    return reason


def forget(topic: str) -> None:
    """Lets say_once() speak on the topic again."""
    _topics_said.discard(topic)

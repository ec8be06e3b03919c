"""The manual keeps up with the commands, and its links lead somewhere."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness.broker import Broker
from harness.product import CHECKOUT, require
from harness.waiting import wait_until

DOCS = CHECKOUT / "docs"
README = CHECKOUT / "README.md"


def parts_of(page: str) -> dict[str, str]:
    """A man page as it is shown, by section and subsection, each with its heading."""
    require(shutil.which("mandoc"), "mandoc")
    command = ["mandoc", "-T", "ascii", "-O", "width=1000", DOCS / "man" / page]
    shown = re.sub(".\b", "", subprocess.check_output(command, text=True))
    parts = re.split(r"^(?=(?:   )?\S)", shown, flags=re.MULTILINE)
    return {part.partition("\n")[0].strip(): part for part in parts}


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[-\w]+", text))


def options_in(summary: str) -> set[str]:
    return set(re.findall(r"^  (-\S+)", summary, re.MULTILINE))


def test_every_option_is_in_its_commands_part_of_the_manual(
    new_broker: Callable[[], Broker],
) -> None:
    user = new_broker()
    options = options_in(user.output("agarun", "--help"))
    assert "--hold" in options and options <= words_of(parts_of("agarun.1")["OPTIONS"])

    parts = parts_of("gpu_assigner.1")
    summary = user.output("gpu_assigner", "--help")
    commands = re.findall(r"^  ([a-z]+)", summary, re.MULTILINE)
    assert "start" in commands and options_in(summary) <= words_of(parts["DESCRIPTION"])
    for command in commands:
        (part,) = (text for heading, text in parts.items() if command in words_of(heading))
        options = options_in(user.output("gpu_assigner", command, "--help"))
        assert options <= words_of(part), command


def test_every_field_of_the_status_is_in_the_manual(broker: Broker) -> None:
    broker.hold()
    broker.run("agarun", "--hold", "false")
    status = wait_until(lambda: (seen := broker.status())["ended"] and seen, "a job has failed")
    parts = parts_of("gpu_assigner.1")
    assert set(status) <= words_of(parts["STATUS AS JSON"])
    for name in ("gpus", "jobs", "ended"):
        entry = status[name][0]
        assert {*entry, *entry.get("estimate", ())} <= words_of(parts[name])


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_of(page: Path) -> list[tuple[Path, str]]:
    """Each link within the checkout, as its file and anchor."""
    links = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere() -> None:
    for page in (*CHECKOUT.glob("*.md"), *DOCS.rglob("*.md")):
        for target, anchor in links_of(page):
            assert target.exists(), (page, target)
            assert not anchor or anchor in anchors_of(target), (page, anchor)


def test_the_readme_links_to_every_page() -> None:
    pages = {path for path in DOCS.rglob("*") if path.is_file()}
    assert DOCS / "internals/testing.md" in pages
    assert pages <= {target for target, _ in links_of(README)}


def test_the_contents_link_to_every_page() -> None:
    contents = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) <= {contents, *(target for target, _ in links_of(contents))}


def test_every_page_that_the_source_or_a_man_page_names_exists() -> None:
    folders = ("bench", "docs/man", "include", "python", "share", "src")
    files = [path for name in folders for path in (CHECKOUT / name).rglob("*") if path.is_file()]
    named = {
        (page.decode(), path)
        for path in files
        if path.suffix != ".pyc"
        for page in re.findall(rb"\bdocs/[-\w/]+\.md", path.read_bytes())
    }
    assert named
    assert not [(page, path) for page, path in named if not (CHECKOUT / page).exists()]

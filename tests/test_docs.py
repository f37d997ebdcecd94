import re

from helpers import ROOT, run_command


def test_the_worked_example_prints_the_documented_output(tmp_path):
    steps = re.findall(r"(?s)```sh\n(.*?)```\s*```text\n(.*?)```", (ROOT / "docs/versions.md").read_text())
    assert len(steps) == 3
    for commands, expected in steps:
        output = run_command("bash", "-ec", commands, cwd=tmp_path).stdout
        assert [line for line in expected.splitlines() if line not in output] == [], output
    assert (tmp_path / "cleaned/week2.npz").exists()


def test_the_method_page_prints_its_scores(capsys):
    ((code, expected),) = re.findall(
        r"(?s)```python\n(.*?)```\s*```text\n(.*?)```", (ROOT / "docs/method.md").read_text()
    )
    exec(code, {})
    assert capsys.readouterr().out == expected


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_target_exists():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in list_anchors(target), f"{page.name} links to {name}#{anchor}"

"""Pointing at a chart as a person would."""

import re

from playwright.sync_api import expect

PLACE = """(figure, [name, letter]) => {
  const { x, y } = (letter ? figure.view.letters : figure.view.lines[0]).find(
    ({ commit }) => commit.reference === name,
  );
  const box = figure.getBoundingClientRect();
  return [box.left + x, box.top + y];
}"""


def charts(page):
    return page.locator("figure[data-chart]")


def drawn(page, number=0):
    figure = charts(page).nth(number)
    expect(figure.locator(".values").first).to_be_attached()
    return figure


def place(page, sha, *, letter=False):
    figure = drawn(page)
    figure.evaluate("figure => figure.scrollIntoView({ block: 'center' })")
    return figure.evaluate(PLACE, [sha[:12], letter])


def hover(page, sha, *, letter=False):
    """Gives the label."""
    x, y = place(page, sha, letter=letter)
    page.mouse.move(x + 1, y)
    page.mouse.move(x, y)
    label = page.locator("#tip", has_text=sha[:7])
    expect(label).to_be_visible()
    return label


def click(page, sha, *, letter=False):
    hover(page, sha, letter=letter)
    page.mouse.down()
    page.mouse.up()


def drag(page, first, last):
    """From just after one commit to just before another."""
    (left, y), (right, _) = place(page, first), place(page, last)
    page.mouse.move(left + 4, y)
    page.mouse.down()
    page.mouse.move(right - 4, y, steps=4)
    page.mouse.up()


def expect_points(page, amount, number=0):
    """Of the first line, in one chart."""
    expect(charts(page).nth(number).locator(".values").first).to_have_attribute(
        "d", re.compile(f"^([ML][^ML]+){{{amount}}}$")
    )

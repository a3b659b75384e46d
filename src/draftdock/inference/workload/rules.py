"""Rules about a file of prompts."""

from draftdock.findings.finding import Rule

BAD_PROMPTS = Rule(
    "EST001",
    "error",
    "The prompts file can be understood",
    why="A line that is misread or left out would change the result without anyone noticing.",
    fix='Write one prompt a line, or JSON Lines such as {"prompt": "..."} or {"messages": [...]}.',
    unchecked=True,
)

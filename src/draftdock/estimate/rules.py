"""Rules of `estimate`."""

from draftdock.findings.finding import Rule

BAD_PROMPTS = Rule(
    "EST001",
    "error",
    "The prompts file can be understood",
    why="A line that is misread or left out would change the result without anyone noticing.",
    fix='Write one prompt a line, or JSON Lines such as {"prompt": "..."} or {"messages": [...]}.',
    unchecked=True,
)
CANNOT_ENCODE = Rule(
    "EST002",
    "error",
    "The target's chat template takes every prompt",
    why="The draft must see the very tokens that the deployed target would see.",
    fix="Correct the conversation, or give the target the chat template that it is served with.",
    unchecked=True,
)
LEFT_OUT = Rule(
    "EST003",
    "warning",
    "Every prompt is measured",
    why="A prompt that fills a model's context, or whose answer is empty, has no token to score.",
    fix="Shorten or remove those prompts, or record their answers again.",
)
NOTHING_MEASURED = Rule(
    "EST004",
    "error",
    "At least one prompt is measured",
    why="Without a single answer token there is no acceptance rate.",
    fix="Give prompts that fit the models' context and whose answers are not empty.",
    unchecked=True,
)
NO_TARGET_WEIGHTS = Rule(
    "EST005",
    "error",
    "The target's answers can be had",
    why="The draft is scored on the target's answers: recorded ones, an endpoint's, or those that "
    "its weights give here.",
    fix='Add a "completion" to each prompt, or pass --endpoint and --serving_name.',
    unchecked=True,
)
NOT_FINITE = Rule(
    "EST009",
    "error",
    "The model's outputs are numbers",
    why="NaN or Inf in the logits comes from damaged weights, and makes any rate meaningless.",
    fix="Run draftdock inspect --deep on the checkpoint to find the tensor.",
)
ID_BEYOND_ROWS = Rule(
    "EST010",
    "error",
    "The model has a row for every token of the prompts and answers",
    why="A model cannot read a token that lies beyond its embedding.",
    fix="For a draft, run draftdock convert with --align_to TARGET, and estimate the result.",
)
COST_UNKNOWN = Rule(
    "EST011",
    "error",
    "The draft's relative cost is known",
    why="The default comes from the parameters that each model reads for one token, which this "
    "config does not reveal.",
    fix="Pass --cost_ratio: the draft's time for one token divided by the target's.",
    unchecked=True,
)
BAD_ANSWER = Rule(
    "EST012",
    "error",
    "The endpoint answers as an OpenAI-compatible API does",
    why="The reply holds no text for the draft to be scored on.",
    fix="Check that --endpoint is the API's base URL and that --serving_name is a text model.",
    unchecked=True,
)
OTHER_TEXT = Rule(
    "EST013",
    "warning",
    "The endpoint's model saw and wrote the text that the draft is scored on",
    why="Reasoning that is returned apart, another chat template or another model behind the name "
    "leaves the draft with a different context, which usually lowers the rate.",
    fix="Check that the target's checkpoint is the served one. For a reasoning model, record "
    "answers that include the reasoning and its markers.",
)
NOT_KEPT = Rule(
    "EST014",
    "warning",
    "The endpoint's answers are kept for the next run",
    why="The result stands, but the next run must ask for every answer again.",
    fix="Pass a writable --cache_location.",
)
FEW_PROMPTS = Rule(
    "EST015",
    "info",
    "There are enough prompts for an interval",
    why="Resampling a handful of prompts understates how much others would differ.",
    fix="Give 30 or more prompts from real traffic with --prompts.",
)
LOOPING = Rule(
    "EST016",
    "info",
    "The target's answers do not repeat themselves",
    why="A model that is stuck in a loop is easy to predict, which raises the rate above that of "
    "useful answers.",
    fix="Read those answers. If real traffic has none like them, leave their prompts out.",
)
SLOWER = Rule(
    "EST020",
    "warning",
    "The best draft speeds up decoding by 5% or more",
    why="Drafting costs time at every step. Too few accepted tokens make serving slower than the "
    "target alone.",
    fix="Try a smaller draft, or one tuned on the target's own answers.",
)
PREFILL_OUTWEIGHS = Rule(
    "EST021",
    "warning",
    "The gain in decoding outweighs the draft's reading of the prompt",
    why="The draft must read the whole prompt too. A short answer does not win that time back.",
    fix="Serve requests with long prompts and short answers from the target alone.",
)
LOW_ACCEPTANCE = Rule(
    "EST022",
    "error",
    "The best draft reaches --min_acceptance",
    why="The gate was set to keep a draft that agrees too rarely from being deployed.",
    fix="Tune the draft on the target's answers, starting with the weakest categories.",
)
LOW_SPEEDUP = Rule(
    "EST023",
    "error",
    "The best draft reaches --min_speedup",
    why="The gate was set to keep a draft that gains too little from being deployed.",
    fix="Try another draft or --gamma, and replace the assumed --cost_ratio with a measured one.",
)

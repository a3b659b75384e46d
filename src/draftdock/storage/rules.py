"""Rules about reaching the Hugging Face Hub and GCS. None says anything about the checkpoint."""

from draftdock.findings.finding import Rule

BAD_ADDRESS = Rule(
    "CKP060",
    "error",
    "The remote address is well formed",
    why="The address names no repository or bucket, so no request was made.",
    fix="Write hf://ORG/NAME[@REVISION][/PATH] or gs://BUCKET/PATH.",
    unchecked=True,
    problem="The remote address is malformed",
)
UNREACHABLE = Rule(
    "CKP061",
    "error",
    "The hub or the storage service answers",
    why="The network or the service kept failing, after several tries.",
    fix="Check the network and HTTPS_PROXY, then run the same command again.",
    unchecked=True,
    problem="The hub or the storage service does not answer",
)
NO_REPOSITORY = Rule(
    "CKP062",
    "error",
    "The hub repository exists",
    why="The hub gives the same answer for a missing repository and for a private one that the "
    "token cannot see.",
    fix="Check the spelling. For a private repository, set HF_TOKEN to a token that can read it.",
    unchecked=True,
    problem="The hub repository was not found",
)
NO_REVISION = Rule(
    "CKP063",
    "error",
    "The hub revision exists",
    why="The repository has no branch, tag or commit of that name.",
    fix="Correct the name after the @, or leave it out to read the main branch.",
    unchecked=True,
    problem="The hub revision was not found",
)
GATED = Rule(
    "CKP064",
    "error",
    "Access to a gated repository has been granted",
    why="The owner releases the files only to accounts that have accepted its terms.",
    fix="Request access on the repository's page, and set HF_TOKEN to that account's token.",
    unchecked=True,
    problem="The repository is gated",
)
NO_BUCKET = Rule(
    "CKP065",
    "error",
    "The bucket exists",
    why="GCS knows no bucket of that name. draftdock never creates one.",
    fix="Check the bucket's name.",
    unchecked=True,
    problem="The bucket was not found",
)
NO_PREFIX = Rule(
    "CKP066",
    "error",
    "The path exists in the bucket or repository",
    why="The bucket or repository exists, and holds nothing at that path.",
    fix="Check the path; upper and lower case differ.",
    unchecked=True,
    problem="The path is not in the bucket or repository",
)
DENIED = Rule(
    "CKP067",
    "error",
    "The credentials permit the request",
    why="The service knows who is asking, and refused.",
    fix="On GCS, reading takes roles/storage.objectViewer on the bucket, and uploading "
    "roles/storage.objectUser.",
    unchecked=True,
    problem="The credentials do not permit the request",
)
NO_CREDENTIALS = Rule(
    "CKP068",
    "error",
    "Credentials are present and valid",
    why="None were found, or they are malformed, expired or revoked.",
    fix="Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS to a "
    "key file. In a container, mount that file and pass the variable with -e.",
    unchecked=True,
    problem="Credentials are missing or invalid",
)
BAD_REPLY = Rule(
    "CKP069",
    "error",
    "The server sends what was asked for",
    why="Remote checkpoints are read in byte ranges. A reply with other bytes would be misread, "
    "and one with the whole file could be hundreds of gigabytes.",
    fix="Bypass the proxy or mirror, or download the checkpoint and give its folder.",
    unchecked=True,
    problem="The server sent something other than was asked for",
)
REPLACED = Rule(
    "CKP070",
    "error",
    "Remote files stay the same while they are read",
    why="Every read is pinned to the version first listed, so that two versions are never mixed.",
    fix="Wait until nothing writes to the checkpoint, then run the same command again.",
    unchecked=True,
    problem="A remote file changed while it was read",
)
REQUESTER_PAYS = Rule(
    "CKP120",
    "error",
    "A requester-pays bucket has a project to bill",
    problem="A requester-pays bucket has no project to bill",
    why="The bucket's owner has its users pay for requests and traffic. draftdock bills no "
    "project unasked.",
    fix="Set DRAFTDOCK_BILLING_PROJECT to a project on which you have serviceusage.services.use.",
    unchecked=True,
)

"""Rules about ModelBundles."""

from draftdock.core import documents

BAD_DOCUMENT = documents.BAD_DOCUMENT

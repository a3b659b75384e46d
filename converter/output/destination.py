from draftdock.converter.output.existing import refuse_overlap

__all__ = ["refuse_overlap"]

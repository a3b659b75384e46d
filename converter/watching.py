from draftdock.converter.source_versions import record_versions as watch

__all__ = ["watch"]

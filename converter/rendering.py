from draftdock.converter.chunks import ChunkMaker

Renderer = ChunkMaker

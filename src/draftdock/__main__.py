from draftdock.cli.main import main

main()

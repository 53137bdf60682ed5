from tunewatch.cli import main

main()

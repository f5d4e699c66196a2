from noslip.cli import main

main()

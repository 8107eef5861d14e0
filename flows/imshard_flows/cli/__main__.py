from imshard_flows.cli import main

main()

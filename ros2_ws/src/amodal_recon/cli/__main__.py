from amodal_recon.cli.main import main

main()

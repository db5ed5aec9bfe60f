"""Pull requests and issues on GitHub, Gitea and Forgejo. Nothing here knows of runs."""

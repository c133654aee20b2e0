"""The functions behind the commands: each takes files, and gives a result or writes one."""

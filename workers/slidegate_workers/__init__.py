"""Python slide readers behind the worker protocol of docs/contenders.md."""

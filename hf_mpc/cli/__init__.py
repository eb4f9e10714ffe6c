"""The command line: a module per command, each a thin call of one public function."""

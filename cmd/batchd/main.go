// Command batchd is the whole of batchd. The name it is called by picks what it does.
package main

import (
	"os"
	"path/filepath"

	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/cmd/cli"
	"github.com/batchd/batchd/cmd/rsh"
)

func main() {
	switch filepath.Base(os.Args[0]) {
	case supervisor.Name:
		supervisor.Main()
	case files.Program:
		os.Exit(files.Main(os.Args[1:]))
	case rsh.Name:
		os.Exit(rsh.Main(os.Args[1:]))
	default:
		os.Exit(cli.Main(os.Args[1:]))
	}
}

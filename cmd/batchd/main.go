// Command batchd is the whole of batchd. The name it is called by picks what it does.
package main

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/batchd/batchd/agent/files"
	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/cmd/cli"
	"github.com/batchd/batchd/cmd/maui"
	"github.com/batchd/batchd/cmd/rsh"
	"github.com/batchd/batchd/cmd/torque"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case supervisor.Name:
		supervisor.Main()
	case files.Program:
		os.Exit(files.Main(os.Args[1:]))
	case rsh.Name:
		os.Exit(rsh.Main(os.Args[1:]))
	default:
		var links []string
		for _, command := range slices.Concat(torque.Commands(), maui.Commands()) {
			if command.Name == name {
				os.Exit(command.Main(os.Args[1:]))
			}
			links = append(links, command.Name)
		}
		os.Exit(cli.Main(os.Args[1:], links))
	}
}

// Package rsh is batchd-rsh, which takes ssh's command line and runs the command
// on a node of the job that it is called in. It reaches no other host and no other user.
package rsh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/console"
)

// Name is what the binary is called to act as ssh.
const Name = "batchd-rsh"

const (
	exitFailure = 255
	usage       = "usage: " + Name + " [ssh options] [USER@]NODE COMMAND..."
	// ssh's options that take a value, and those that do not.
	valueOptions  = "BbcDEeFIiJLlmOoPpQRSWw"
	switchOptions = "1246AaCfGgKkMNnqsTtVvXxYy"
)

// Main runs a command line and gives the command's exit status, or 255 if it could not be run.
func Main(args []string) int {
	outcome, err := run(context.Background(), args)
	if err != nil {
		notef("%s", client.Message(err))
		return exitFailure
	}
	return int(outcome.GetExitCode())
}

func notef(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", Name, fmt.Sprintf(format, args...))
}

func run(ctx context.Context, args []string) (*api.Outcome, error) {
	line, err := parse(args)
	if err != nil {
		return nil, fmt.Errorf("%w (%s)", err, usage)
	}
	job, node, err := console.OwnJob()
	if err != nil {
		return nil, err
	}
	if line.user != "" {
		if user, err := account.ByName(line.user); err != nil || int(user.UID) != os.Getuid() {
			return nil, fmt.Errorf("cannot act as %q: a job's commands run as its owner", line.user)
		}
	}
	if line.host == "localhost" {
		line.host = node
	}
	daemon, err := console.DialInJob(os.Getenv("BATCHD_SOCKET"), client.DefaultPatience)
	if err != nil {
		return nil, err
	}
	parts, err := daemon.Parts(ctx, job, node)
	if err != nil {
		return nil, err
	}
	commands, err := console.Allocation{Job: job, Parts: parts}.On(line.host, &api.TaskCommand{Args: line.command, ByShell: true, Env: os.Environ()})
	if err != nil {
		return nil, err
	}
	return (&console.Console{Terminal: line.terminal, NoInput: line.noInput, Notef: notef}).Run(ctx, daemon, commands)
}

// commandLine is what counts of ssh's arguments.
type commandLine struct {
	user, host        string
	command           []string
	terminal, noInput bool
}

// parse takes options before and after the host, as ssh does.
func parse(args []string) (line commandLine, err error) {
	for options := true; len(args) > 0 && line.command == nil && err == nil; {
		switch word := args[0]; {
		case options && word == "--":
			options, args = false, args[1:]
		case options && len(word) > 1 && word[0] == '-':
			args, err = line.takeOptions(word[1:], args[1:])
		case line.host == "":
			if at := strings.LastIndexByte(word, '@'); at >= 0 {
				line.user, word = word[:at], word[at+1:]
			}
			if line.host, args = word, args[1:]; word == "" {
				err = errors.New("the node's name is empty")
			}
		default:
			line.command = args
		}
	}
	if err == nil && line.command == nil {
		err = errors.New("it needs a node and a command")
	}
	return line, err
}

// takeOptions reads the letters of one word, and gives the arguments that are left.
func (line *commandLine) takeOptions(letters string, rest []string) ([]string, error) {
	for i, letter := range letters {
		switch {
		case strings.ContainsRune(valueOptions, letter):
			value := letters[i+1:]
			if value == "" {
				if len(rest) == 0 {
					return nil, fmt.Errorf("-%c needs a value", letter)
				}
				value, rest = rest[0], rest[1:]
			}
			if letter == 'l' {
				line.user = value
			} else if strings.ContainsRune("DLRWw", letter) {
				notef("warning: -%c is ignored, since nothing is forwarded", letter)
			}
			return rest, nil
		case letter == 'n':
			line.noInput = true
		case letter == 'f':
			line.noInput = true
			notef("warning: -f does not put the command in the background: end the line with &")
		case letter == 't' || letter == 'T':
			line.terminal = letter == 't'
		case !strings.ContainsRune(switchOptions, letter):
			return nil, fmt.Errorf("%q is not an option of ssh", "-"+letters)
		}
	}
	return rest, nil
}

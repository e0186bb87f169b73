// Package maui is Maui's commands. Each parses, calls and prints; the formats are
// in pbs/maui, the plumbing is that of Torque's commands, and no rule about jobs lives here.
package maui

import (
	"context"
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/cmd/torque"
	"github.com/batchd/batchd/pbs/maui"
)

// Commands are Maui's commands.
func Commands() []torque.Command {
	return []torque.Command{
		command("showq", "[-r | -i | -b] [-u USER] [-v]", "ribu:v", 0, 0, showq),
		command("checkjob", "[-v] JOB...", "v", 1, anyNumber, checkjob),
		command("showstart", "JOB...", "", 1, anyNumber, showstart),
		command("canceljob", "JOB...", "", 1, anyNumber, canceljob),
		command("releasehold", "[-a | -b | -s | -u] JOB | REGEX | ALL...", "absu", 1, anyNumber, releasehold),
		command("checknode", "[-v] NODE...", "v", 1, anyNumber, checknode),
		command("showbf", "[-A] [-u USER] [-g GROUP] [-a ACCOUNT] [-c CLASS] [-q QOS] [-f FEATURE] [-m MB] [-d DURATION] [-n NODES] [-r PROCS]", "Au:g:a:c:q:f:m:d:n:r:", 0, 0, showbf),
		command("showres", "[-n [-g]] [RESERVATION]", "ng", 0, 1, showres),
		command("setres", "[-s START] [-e END | -d DURATION] [-n NAME] [-f FEATURES] [-u USERS] [-g GROUPS] [-a ACCOUNTS] [-c CLASSES] [-q QOS] [-x BYNAME] ALL | TASKS==N | REGEX", "s:e:d:n:f:u:g:a:c:q:x:", 1, 1, setres),
		command("releaseres", "RESERVATION...", "", 1, anyNumber, releaseres),
		command("diagnose", "-p | -f | -q | -j [JOB] | -n [NODE] | -r [RESERVATION] | -Q [QOS] [-v]", "pfqjnrQv", 0, 1, diagnose),
	}
}

const anyNumber = 1 << 30

// call is one run of a command, with its command line read.
type call struct {
	*torque.Call
	options  torque.Options
	operands []string
}

func command(name, usage, letters string, least, most int, run func(context.Context, call) error) torque.Command {
	return torque.Command{Name: name, Usage: usage, Run: func(ctx context.Context, c *torque.Call) error {
		options, operands, err := c.Options(letters)
		switch {
		case err != nil:
			return err
		case len(operands) < least:
			return torque.Usagef("an operand is missing")
		case len(operands) > most:
			return torque.Usagef("%q is one operand too many", operands[most])
		}
		asked := call{c, options, operands}
		return asked.report(run(ctx, asked))
	}}
}

// report words a failure as Maui does, and sets the exit status. It gives back what ends the command: an outage, or wrong usage.
func (c call) report(err error) error {
	if err == nil || torque.IsOutage(err) || torque.IsMisuse(err) {
		return err
	}
	c.Fail(steps.ExitStatus(1))
	steps.Voice("ERROR").Notef(" %s", client.Message(err))
	return nil
}

// each acts on every operand, whatever becomes of those before it.
func (c call) each(act func(operand string) error) error {
	for _, operand := range c.operands {
		if err := c.report(act(operand)); err != nil {
			return err
		}
	}
	return nil
}

// mode is the one of some option letters that was given, or zero.
func (c call) mode(letters string) (mode byte, err error) {
	for _, letter := range []byte(letters) {
		if _, given := c.options[letter]; given && mode != 0 {
			return 0, torque.Usagef("-%c and -%c do not go together", mode, letter)
		} else if given {
			mode = letter
		}
	}
	return mode, nil
}

func (c call) page() maui.Page { return maui.Page{Out: c.Out, Now: time.Now()} }

func (c call) nodes(ctx context.Context) ([]*api.NodeStatus, error) {
	response, err := torque.Ask(ctx, c.Call, api.BatchClient.ListNodes, &api.ListNodesRequest{})
	return response.GetNodes(), err
}

func (c call) policy(ctx context.Context) (*api.Policy, error) {
	return torque.Ask(ctx, c.Call, api.BatchClient.GetPolicy, &api.GetPolicyRequest{})
}

// line takes in the whole listing before anything is printed, so that an election neither repeats nor drops a job.
func (c call) line(ctx context.Context, request *api.ListLineRequest) (line maui.Line, err error) {
	daemon, err := c.Client()
	if err != nil {
		return line, err
	}
	err = client.Follow(ctx, daemon, func(ctx context.Context) (api.BatchListLineClientStream, error) {
		line = maui.Line{}
		return daemon.ListLine(ctx, request)
	}, func(page *api.LinePage) error {
		for _, entry := range page.Entries {
			line.Add(entry)
		}
		return nil
	})
	return line, err
}

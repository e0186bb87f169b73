package torque

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
	"github.com/batchd/batchd/pbs/qmgr"
)

const (
	qmgrUsage = "[-a] [-c command] [-e] [-n] [-z]"
	qmgrHelp  = `Commands: verb object [names] [attribute [op value], ...]
  verbs    create delete set unset list print active help quit
  objects  server queue node
  ops      = += -=
Verbs and objects may be cut short. An attribute is Torque's, or a key of the policy file.
  print server
  set queue batch resources_max.walltime = 48:00:00
  set queue batch limit.cpus.soft = 30
  set node n[01-16] properties += ib
`
)

// manager is one run of qmgr.
type manager struct {
	*Call
	options Options
	active  map[qmgr.Object]qmgr.Command
	// pending has the changes that are yet to be made, all at once, and size the length of their text.
	pending []request
	size    int
	// stopped is set once no more commands are to be read.
	stopped bool
}

// request is a command with the words by which an error names it.
type request struct {
	qmgr.Command
	text string
}

func runQmgr(ctx context.Context, c *Call) error {
	options, operands, err := c.Options("ac:enz")
	if err != nil {
		return err
	} else if len(operands) > 1 {
		return Usagef("%q is one operand too many: put a command in quotes after -c", operands[1])
	}
	m := &manager{Call: c, options: options, active: map[qmgr.Object]qmgr.Command{}}
	var input io.Reader = os.Stdin
	if options.Has("c") {
		input = strings.NewReader(options['c'])
	}
	interactive := !options.Has("c") && term.IsTerminal(int(os.Stdin.Fd()))
	for line, err := range m.lines(input, interactive) {
		if err != nil {
			return err
		}
		for _, text := range qmgr.Split(line) {
			if !m.stopped {
				m.take(ctx, text)
			}
		}
		if interactive {
			m.commit(ctx)
		}
		if m.stopped {
			break
		}
	}
	m.commit(ctx)
	return nil
}

// lines yields the input's lines, joining those that end in a backslash.
func (m *manager) lines(input io.Reader, prompt bool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if !prompt {
			input = transform.NewReader(input, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
		}
		scanner := bufio.NewScanner(input)
		scanner.Buffer(nil, api.MaxPolicyBytes)
		var line strings.Builder
		for {
			if prompt {
				fmt.Fprint(m.Out, map[bool]string{true: "Qmgr: ", false: "Qmgr< "}[line.Len() == 0])
				_ = m.Out.Flush()
			}
			if !scanner.Scan() {
				yield(line.String(), scanner.Err())
				return
			}
			if m.size += len(scanner.Bytes()); m.size > api.MaxPolicyBytes {
				yield("", fmt.Errorf("the commands are over the limit of %d MiB, and the changes among them are not made", api.MaxPolicyBytes>>20))
				return
			}
			piece, more := strings.CutSuffix(strings.TrimSpace(scanner.Text()), `\`)
			if line.WriteString(piece); more && !strings.HasPrefix(line.String(), "#") {
				continue
			} else if !yield(line.String(), nil) {
				return
			}
			line.Reset()
		}
	}
}

func (m *manager) take(ctx context.Context, text string) {
	if m.options.Has("e") {
		fmt.Fprintln(m.Out, text)
	}
	command, err := qmgr.Parse(text)
	if len(command.Names) == 0 && !command.All && command.Verb != qmgr.Active {
		command.Names, command.All = m.active[command.Object].Names, m.active[command.Object].All
	}
	switch {
	case err != nil:
		m.fail(text, fmt.Errorf("Syntax error: %w", err)) //nolint:staticcheck // Torque's own words.
	case command.Verb == qmgr.Quit || command.Verb == qmgr.Exit:
		m.stopped = true
	case command.Verb == qmgr.Help:
		fmt.Fprint(m.Out, qmgrHelp)
	case m.options.Has("n"):
	case command.Verb == qmgr.Active && len(command.Names) == 0 && !command.All:
		fmt.Fprintf(m.Out, "Active %ss:\n", command.Object)
		for _, name := range m.active[command.Object].Names {
			fmt.Fprintln(m.Out, name)
		}
	case command.Verb == qmgr.Active:
		m.active[command.Object] = command
	case command.Changes():
		m.pending = append(m.pending, request{command, text})
	default:
		if m.commit(ctx); !m.stopped {
			m.fail(text, m.show(ctx, command))
		}
	}
}

// fail reports an error, if there is one, of the command with that text.
func (m *manager) fail(text string, err error) {
	if err == nil {
		return
	}
	m.stopped = m.stopped || m.options.Has("a") || IsOutage(err)
	if text != "" && !IsOutage(err) {
		err = fmt.Errorf("%.200s: %w", text, err)
	}
	if m.options.Has("z") {
		m.status = exitFailure
	} else {
		m.Fail(err)
	}
}

func (m *manager) show(ctx context.Context, command qmgr.Command) error {
	now, err := m.read(ctx, command.Object == qmgr.Node)
	if err != nil {
		return err
	}
	cluster, err := Ask(ctx, m.Call, api.BatchClient.GetCluster, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	queues, err := Ask(ctx, m.Call, api.BatchClient.ListQueues, &api.ListQueuesRequest{})
	if err != nil {
		return err
	}
	editor, _, err := now.edit()
	if err != nil {
		return err
	}
	text, err := editor.Show(command, qmgr.Cluster{Name: cluster.Name, Paused: cluster.Paused != "", Queues: queues.Queues})
	fmt.Fprint(m.Out, text)
	return err
}

// queueSwitch is qenable, qdisable, qstart or qstop. An operand of @server stands for every queue.
func queueSwitch(name, attribute, value string) Command {
	return Command{name, "destination ...", func(ctx context.Context, c *Call) error {
		_, queues, err := c.Options("")
		if err != nil {
			return err
		} else if len(queues) == 0 {
			return Usagef("name a queue")
		}
		m := &manager{Call: c}
		for _, queue := range queues {
			name, _, _ := strings.Cut(queue, "@")
			if queue == "" {
				return pbs.ErrUnknownQueue
			}
			m.pending = append(m.pending, request{Command: qmgr.Command{
				Verb: qmgr.Set, Object: qmgr.Queue, Names: []string{name}, All: name == "",
				Assignments: []qmgr.Assignment{{Path: []string{attribute}, Op: "=", Values: []string{value}}},
			}})
		}
		m.commit(ctx)
		return nil
	}}
}

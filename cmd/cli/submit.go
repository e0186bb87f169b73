package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/account"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/cmd/steps"
	"github.com/batchd/batchd/pbs"
)

func submitCommands(a *app) []*cobra.Command {
	return []*cobra.Command{submitCommand(a), alterCommand(a)}
}

// submission is the submit command.
type submission struct {
	requestFlags
	app                  *app
	wait, dryRun, asJSON bool
}

func submitCommand(a *app) *cobra.Command {
	s := &submission{app: a}
	cmd := &cobra.Command{
		Use:   "submit [flags] {SCRIPT | - | -- COMMAND} [ARG...]",
		Short: "Queue a script or a command",
		Long: `Queue a script or a command, and print the job's ID. "-" reads the script from
standard input. Whatever follows the script or command is passed to it.

The job starts in the current directory with the current environment, and writes
its output and errors to NAME.oID. #PBS lines are honoured, and flags beat them.`,
		Example: `  batchd submit job.pbs
  batchd submit --cpus 8 --mem 16G --walltime 2h -- ./fit data.csv
  batchd submit --array 1-1000%50 sweep.sh
  batchd submit --after-ok 42 --wait collect.sh
  batchd submit --dry-run job.pbs        show how it is read`,
		Args: needs("a script, or -- and a command", 1, anyNumber),
		RunE: s.run,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	s.addResources(flags)
	s.add(flags, "array", "", "run once for each of `INDICES` such as 1-1000; 1-1000%50 runs 50 at a time", edit(&s.requestFlags, api.ParseArray,
		func(r *pbs.Request, array *api.ArraySpec) { r.Spec.Array = array }))
	s.addStart(flags)
	s.addBatch(flags)
	s.addSwitch(flags, "hold", "keep it from starting until it is released", func(r *pbs.Request, on bool) { r.Spec.Hold = on })
	flags.BoolVar(&s.wait, "wait", false, "wait for its end, and exit with its status")
	flags.BoolVar(&s.dryRun, "dry-run", false, "only show how the request is read; needs no cluster")
	jsonFlag(cmd, &s.asJSON)
	return cmd
}

func (s *submission) run(cmd *cobra.Command, args []string) error {
	d, err := s.read(args, cmd.ArgsLenAtDash() == 0)
	if err != nil {
		return err
	}
	request, err := finish(d, &s.requestFlags)
	if err != nil {
		return err
	}
	if cmd.ArgsLenAtDash() != 0 {
		warnOfLateFlag(cmd, args)
	}
	if s.dryRun {
		return s.show(cmd.OutOrStdout(), request.Spec)
	}
	c, err := s.app.dial()
	if err != nil {
		return err
	}
	response, err := client.Call(cmd.Context(), c, c.Submit, request)
	if err != nil {
		return err
	}
	warn(response.Warnings)
	id := api.WholeJob(response.Number).String()
	if !d.Quiet {
		if err := s.printID(cmd.OutOrStdout(), id); err != nil {
			return fmt.Errorf("job %s is submitted, but its ID could not be printed: %w", id, err)
		}
	}
	if s.wait || d.Block {
		return voice.ExitWithJob(cmd.Context(), c, id)
	}
	return nil
}

// warnOfLateFlag keeps a request that was typed after the script from being dropped unseen.
func warnOfLateFlag(cmd *cobra.Command, args []string) {
	for _, arg := range args[1:] {
		flag, _, _ := strings.Cut(arg, "=")
		if name, long := strings.CutPrefix(flag, "--"); long && cmd.Flags().Lookup(name) != nil && !cmd.Flags().Changed(name) {
			warn([]string{flag + " follows the script, and so is passed to it: put it before the script if it is meant for submit"})
			return
		}
	}
}

func (s *submission) read(args []string, isCommand bool) (*steps.Draft, error) {
	d, err := newDraft(!s.dryRun)
	switch {
	case err != nil:
		return nil, err
	case args[0] == "":
		return nil, usagef("the name of the script or command is empty")
	case isCommand:
		d.SetCommand(args)
		return d, nil
	}
	err = readScript(d, args[0])
	if len(args) > 1 {
		d.Spec.Args = args[1:]
	}
	return d, err
}

func (s *submission) printID(w io.Writer, id string) error {
	if s.asJSON {
		return printJSON(w, map[string]string{"id": id})
	}
	_, err := fmt.Fprintln(w, id)
	return err
}

// show prints a request as status would, leaving out what only the cluster knows.
func (s *submission) show(w io.Writer, spec *api.JobSpec) error {
	if user, err := account.ByUID(uint32(os.Getuid())); err == nil {
		spec.User = user.Name
	}
	chunks := spec.Resources.Chunks
	if i := slices.IndexFunc(chunks, func(c *api.Chunk) bool { return len(c.Attributes) > 0 }); i >= 0 {
		warn([]string{chunks[i].Attributes[0] + " is a site's own key, and counts only where some node has a feature with that key"})
	}
	if s.asJSON {
		return printJSON(w, newJobJSON(&api.Job{Spec: spec}))
	}
	printJobDetail(w, &api.Job{Spec: spec})
	return nil
}

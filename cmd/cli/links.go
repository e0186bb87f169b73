package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func linksCommand(a *app) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "links DIR",
		Short: "Make the links that are qsub, qstat, showq and the rest",
		Long: `Make in DIR a link to this binary for each of Torque's and Maui's commands.
If DIR has other programs of those names, nothing is changed without --force.`,
		Example: `  batchd links /usr/local/bin
  batchd links /opt/batchd/bin     beside Torque, for those who put it in their PATH`,
		Args: needs("a directory", 1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return makeLinks(args[0], a.links, force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "rename a program that is in the way to NAME.before-batchd")
	return cmd
}

const setAside = ".before-batchd"

func makeLinks(dir string, names []string, force bool) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var foreign []string
	for _, name := range names {
		path := filepath.Join(dir, name)
		target, _ := os.Readlink(path)
		if !isPresent(path) || filepath.Base(target) == filepath.Base(binary) {
			continue
		}
		if foreign = append(foreign, name); force && isPresent(path+setAside) {
			return fmt.Errorf("%s and %[1]s%s both exist: move one away", path, setAside)
		}
	}
	if len(foreign) > 0 && !force {
		return fmt.Errorf("%s already has %s: choose another directory, or set them aside with --force", dir, strings.Join(foreign, ", "))
	}
	for _, name := range foreign {
		if err := os.Rename(filepath.Join(dir, name), filepath.Join(dir, name+setAside)); err != nil {
			return err
		}
		notef(os.Stderr, "renamed %s to %[1]s%s", name, setAside)
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if target, _ := os.Readlink(path); target == binary {
			continue
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.Symlink(binary, path); err != nil {
			return err
		}
	}
	notef(os.Stderr, "%s has %s to %s", dir, counted(len(names), "link"), binary)
	return nil
}

func isPresent(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

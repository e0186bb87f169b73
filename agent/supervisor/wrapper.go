package supervisor

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/batchd/batchd/api"
)

// command is a process to start.
type command struct {
	args, env  []string
	files      []uintptr
	credential *syscall.Credential
	terminal   bool
}

// A wrapper is a few lines of shell that enter the directory and open the output, as
// the owner and after an exec, so that a hung mount stalls that job alone. It
// sets no variable, since any name might be one that the job exports.
// The script's wrapper ends what it writes to descriptor 3 with one of these words.
const (
	saidStarted = "started"
	saidNoDir   = "no-dir"
)

func saidCannotOpen(fd int) string { return fmt.Sprint("cannot-open-", fd) }

// saidIsDir comes earlier, if the stream's path is a directory.
func saidIsDir(fd int) string { return fmt.Sprint("is-dir-", fd) }

// saidSize comes earlier too, followed by the size of a file that is not empty.
func saidSize(fd int) string { return fmt.Sprintf("size-%d:", fd) }

// The arguments are: umask, directory, output path and default name, error path and default name, command.
// Unlike the shell's cd, ls says why a directory cannot be entered.
const (
	enterDir = `umask "$1"; cd "$2" 2>/dev/null || { LC_ALL=C command -p ls -d "$2/." >&3 2>&3; echo ` + saidNoDir + ` >&3; exit 1; }; `
	execute  = `unset OLDPWD; shift 6; echo ` + saidStarted + ` >&3; exec "$@" 3>&-`
	// A task's failures go to its own error output. The arguments are: umask, directory, command.
	taskWrapper = `umask "$1"; cd "$2" || exit; unset OLDPWD; shift 2; exec "$@"`
	// The arguments are: a line, and the file to append it to.
	appendWrapper = `printf '%s\n' "$1" >>"$2"`
)

// openStream opens descriptor fd on the path in argument n. With command, a failed redirection does not end the shell.
func openStream(fd, n int, replace bool) string {
	open := func(path string) (text string) {
		if replace {
			text = fmt.Sprintf(`[ ! -f %[1]s ] || true 2>/dev/null >%[1]s; `, path)
		}
		return text + fmt.Sprintf(`[ ! -s %[1]s ] || { printf %[2]s; command -p wc -c <%[1]s; } >&3 2>/dev/null; command exec %[3]d>>%[1]s`, path, saidSize(fd), fd)
	}
	return fmt.Sprintf(`if [ -d "$%d" ]; then echo %s >&3; %s; else %s; fi || { echo %s >&3; exit 1; }; `,
		n, saidIsDir(fd), open(fmt.Sprintf(`"$%d/$%d"`, n, n+1)), open(fmt.Sprintf(`"$%d"`, n)), saidCannotOpen(fd))
}

// wrap makes the command that runs a wrapper with a job's environment.
func wrap(wrapper string, env []string, args ...string) command {
	shell := []string{"/bin/sh"}
	if slices.ContainsFunc(env, hasOddName) {
		// dash drops such names, as those of exported functions. A privileged bash passes them on unread.
		for _, bash := range []string{"/bin/bash", "/usr/bin/bash"} {
			if _, err := os.Stat(bash); err == nil {
				shell = []string{bash, "-p"}
				// It would export its own options under these names.
				env = without(env, "SHELLOPTS", "BASHOPTS")
				break
			}
		}
	}
	return command{args: slices.Concat(shell, []string{"-c", wrapper, "batchd"}, args), env: env}
}

func hasOddName(variable string) bool {
	for i, c := range []byte(nameOf(variable)) {
		if letter := c|0x20 >= 'a' && c|0x20 <= 'z'; !letter && c != '_' && (i == 0 || c < '0' || c > '9') {
			return true
		}
	}
	return false
}

func nameOf(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

func without(env []string, names ...string) []string {
	return slices.DeleteFunc(env, func(variable string) bool { return slices.Contains(names, nameOf(variable)) })
}

// environment lays the part's own variables over a program's.
func environment(given, own []string) []string {
	// The first three would narrow the job's GPUs by the submitter's numbering. dash ends at a bad OPTIND.
	env := append(without(slices.Clone(given), "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "OPTIND"), own...)
	seen := make(map[string]bool, len(env))
	kept := len(env)
	for _, variable := range slices.Backward(env) {
		if name := nameOf(variable); !seen[name] {
			seen[name] = true
			kept--
			env[kept] = variable
		}
	}
	return env[kept:]
}

func umaskOf(program *api.Program) string {
	if program.Umask == nil {
		return "022"
	}
	return fmt.Sprintf("%03o", *program.Umask&0o777)
}

// interpreter reads a #! line as the kernel does: a program and at most one argument. Running
// that on the script's path works on a noexec mount, and cannot meet ETXTBSY.
func interpreter(script []byte, shell string) []string {
	line, _, _ := bytes.Cut(bytes.TrimPrefix(script, []byte("\ufeff")), []byte("\n"))
	text, found := strings.CutPrefix(string(line[:min(len(line), 4096)]), "#!")
	if text = strings.Trim(text, " \t\r"); !found || text == "" {
		return []string{cmp.Or(shell, "/bin/sh")}
	}
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return []string{text[:i], strings.TrimLeft(text[i:], " \t")}
	}
	return []string{text}
}

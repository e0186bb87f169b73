package supervisor

import (
	"path"
	"slices"
	"strings"

	"github.com/batchd/batchd/api"
)

// throughLogin makes a login of the shell execute args, so that they get what the owner's profile sets and
// the job's exit status is theirs. A program that is not a known shell has no profile, and is left out.
func (p *part) throughLogin(launch *api.Launch, args []string) ([]string, error) {
	// The last of the job's PATH is batchd's own directory, which a profile that sets PATH would lose.
	shell, own := launch.Shell, ""
	for _, variable := range launch.Program.Env {
		if list, found := strings.CutPrefix(variable, "PATH="); found {
			own = list[strings.LastIndexByte(list, ':')+1:]
		}
	}
	switch path.Base(shell) {
	case "sh", "bash", "dash", "ash", "ksh", "ksh93", "mksh", "zsh":
		const steps = `case $PATH in *"$1"*) ;; *) PATH=$1:$PATH;; esac; case $PATH in *"$2"*) ;; *) PATH=$PATH:$2;; esac; shift 2; exec "$@"`
		return slices.Concat([]string{shell, "-l", "-c", steps, path.Base(shell), launch.GivenPath, own}, args), nil
	case "fish":
		return slices.Concat([]string{shell, "-l", "-c", `exec $argv`}, args), nil
	case "csh", "tcsh":
		// These take -l only as their sole argument, so the command comes on their input.
		words := []string{`setenv PATH "${PATH}":` + cshQuote(own) + "\nexec"}
		for _, arg := range args {
			words = append(words, cshQuote(arg))
		}
		file, err := p.writeFile("login", []byte(strings.Join(words, " ")+" </dev/null\n"))
		return []string{"/bin/sh", "-c", `exec "$0" -l <"$1"`, shell, file}, err
	}
	return args, nil
}

func cshQuote(text string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "!", `\!`, "\n", "\\\n").Replace(text) + "'"
}

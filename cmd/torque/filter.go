package torque

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/pbs"
)

var errRejected = errors.New("Your job has been administratively rejected by the queueing system") //nolint:staticcheck // Torque's words.

// submitFilter is the site's program for scripts on their way in, or empty. A user's variable never replaces one that the site installed.
func submitFilter() string {
	for _, path := range []string{"/etc/batchd/submit-filter", "/usr/local/sbin/torque_submitfilter"} {
		if _, err := os.Lstat(path); err == nil {
			return path
		}
	}
	return os.Getenv("BATCHD_SUBMIT_FILTER")
}

// filtered gives the script that the filter prints when it is given this one and qsub's arguments.
func filtered(ctx context.Context, args []string, name string, data []byte) ([]byte, error) {
	path := submitFilter()
	if path == "" {
		return data, nil
	}
	script, err := pbs.ReadScript(name, data, "")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	filter := exec.CommandContext(ctx, path, args...)
	filter.Stdin, filter.Stderr = bytes.NewReader(script.Text), os.Stderr
	output, err := filter.StdoutPipe()
	if err == nil {
		err = filter.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("the submit filter cannot be run, so nothing is submitted: %w", err)
	}
	data, err = io.ReadAll(io.LimitReader(output, api.MaxScriptBytes+1))
	if len(data) > api.MaxScriptBytes {
		stop()
		_ = filter.Wait()
		return nil, fmt.Errorf("the submit filter %s printed more than the limit of %d MiB for a script", path, api.MaxScriptBytes>>20)
	}
	if err = errors.Join(err, filter.Wait()); err != nil {
		return nil, fmt.Errorf("%w (%s: %w)", errRejected, path, err)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, fmt.Errorf("the submit filter %s printed no script", path)
	}
	return data, nil
}

package units

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// lastSignal is Linux's SIGRTMAX.
const lastSignal = 64

// ParseSignal reads USR1, SIGUSR1 or 10.
func ParseSignal(name string) (uint32, error) {
	if number, err := strconv.ParseUint(name, 10, 32); err == nil && number >= 1 && number <= lastSignal {
		return uint32(number), nil
	}
	if number := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")); number != 0 {
		return uint32(number), nil
	}
	return 0, fmt.Errorf("%.40q is not a signal: write a name such as TERM or USR1, or a number from 1 to %d", name, lastSignal)
}

package torque

import (
	"testing"

	"github.com/batchd/batchd/e2e/scripts"
)

func TestScripts(t *testing.T) { scripts.Run(t) }

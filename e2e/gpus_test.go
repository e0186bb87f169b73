package e2e

import (
	"strings"
	"testing"
)

func TestGPUsAreAllocatedByIndex(t *testing.T) {
	c, _ := oneNode(t, 8, "--gpus", "4")
	user := c.User.Env("CUDA_VISIBLE_DEVICES=7")
	const report = `echo "${CUDA_VISIBLE_DEVICES-unset}" >>runs`
	first, rest := c.Gate(), c.Gate()
	user.Submit(script(report, first.Wait()), "--gpus", "1")
	freed := c.AwaitLines("runs", 1)[0]
	user.Submit(script(report, rest.Wait()), "--gpus", "2")
	user.Submit(script(report, rest.Wait()), "-l", "nodes=1:gpus=1")
	wantEach(t, strings.Split(strings.Join(c.AwaitLines("runs", 3), ","), ","), "0", "1", "2", "3")

	user.Submit(report, "--wait")
	user.Submit(report, "--gpus", "1")
	first.Open()
	wantLines(t, c.AwaitLines("runs", 5)[3:], "", freed)
}

func TestGPUJobsArePackedToKeepNodesFree(t *testing.T) {
	c := cluster(t, 1)
	c.AddAgents("n", 2, "--cpus", "8", "--gpus", "4")
	gate := c.Gate()
	for i := range 3 {
		c.User.Submit(script(recordNode, gate.Wait()), "--gpus", "1")
		c.AwaitLines("runs", i+1)
	}
	want(t, "nodes in use", len(tally(c.Lines("runs"))), 1)
	c.User.Submit("echo $CUDA_VISIBLE_DEVICES $(wc -l <$PBS_GPUFILE) >whole", "--gpus", "4", "--wait")
	wantLines(t, c.Lines("whole"), "0,1,2,3 4")
}

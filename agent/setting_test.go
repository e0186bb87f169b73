package agent

import (
	"strings"
	"testing"

	"github.com/batchd/batchd/api"
)

func settingOf(env string, changes ...func(*api.Assignment)) *setting {
	node := nodeSettings{name: "n1", socket: "/run/agent.sock", version: "v1"}
	return newSetting(node, "head", new(bench), assignment(9, runIt, changes...), alice, api.JoinEnv(strings.Fields(env)))
}

func member(a *api.Assignment) { a.Job.Index = new(uint32(7)) }

// wantEnv takes NAME=VALUE for a variable that is set, and NAME for one that is not.
func wantEnv(t *testing.T, s *setting, wanted string) {
	t.Helper()
	for entry := range strings.FieldsSeq(wanted) {
		name, want, wantSet := strings.Cut(entry, "=")
		if got, set := s.env[name]; got != want || set != wantSet {
			t.Errorf("%s is %q (set: %t), want %s", name, got, set, entry)
		}
	}
}

func TestEnvironmentOfAParallelMember(t *testing.T) {
	s := settingOf("HOME=/laptop PATH=/opt/bin LANG=C.UTF-8 MINE=a=b OMP_NUM_THREADS=9", member, func(a *api.Assignment) {
		a.Part.Cpus, a.Part.OmpThreads, a.NodeCount, a.SlotCount = 8, 4, 2, 3
		a.Job.Run.Parts = append(a.Job.Run.Parts, &api.Part{Node: "a0", Cpus: 1, Slots: 1, Gpus: []uint32{0, 3}})
		a.Job.Spec.Resources = &api.Resources{WalltimeSeconds: 90}
	})
	wantEnv(t, s, `MINE=a=b HOME=/home/alice USER=alice LOGNAME=alice SHELL=/bin/bash PATH=/opt/bin PWD=/home/alice
		PBS_O_HOME=/laptop PBS_O_PATH=/opt/bin PBS_O_LANG=C.UTF-8 PBS_O_TZ PBS_O_HOST=head PBS_O_WORKDIR=/work PBS_O_QUEUE=batch PBS_O_INITDIR
		PBS_JOBID=42[7].head PBS_JOBNAME=work-7 PBS_QUEUE=batch PBS_SERVER=head PBS_ENVIRONMENT=PBS_BATCH
		PBS_ARRAYID=7 PBS_ARRAY_INDEX=7 PBS_ARRAY_ID=42[].head PBS_NUM_NODES=2 PBS_NUM_PPN=2 PBS_NP=3 PBS_WALLTIME=90 PBS_NODENUM=0
		PBS_NODEFILE=/scratch/9.nodes PBS_GPUFILE=/scratch/9.gpus NCPUS=8 OMP_NUM_THREADS=4
		BATCHD_JOB_ID=42[7] BATCHD_ATTEMPT=1 BATCHD_NODE=n1 BATCHD_ARRAY_INDEX=7 BATCHD_SOCKET=/run/agent.sock`)
	if files := s.partSpec(nil).Files; string(files[0].Data) != "n1\nn1\na0\n" || string(files[1].Data) != "a0-gpu0\na0-gpu3\n" {
		t.Errorf("the files are %v", files)
	}
}

func TestSubmittingJobLeavesNoTrace(t *testing.T) {
	wantEnv(t, settingOf(`PBS_JOBID=1[2].x PBS_ARRAYID=2 PBS_ARRAY_INDEX=2 PBS_ARRAY_ID=1[].x BATCHD_ARRAY_INDEX=2 PBS_WALLTIME=5
		PBS_O_WORKDIR=/old PBS_O_INITDIR=/old PBS_O_TZ=UTC PBS_O_HOST=old PBS_O_QUEUE=old PBS_GPUFILE=/old PBS_DPREFIX=#X`),
		`PBS_JOBID=42.head PBS_ARRAYID PBS_ARRAY_INDEX PBS_ARRAY_ID BATCHD_ARRAY_INDEX PBS_WALLTIME PATH=`+defaultPath+`
		PBS_O_WORKDIR=/work PBS_O_INITDIR PBS_O_TZ PBS_O_HOST=head PBS_O_QUEUE=batch PBS_GPUFILE=/dev/null PBS_DPREFIX=#X`)
}

func TestOriginFromQsubIsKept(t *testing.T) {
	wantEnv(t, settingOf("PBS_O_PATH=/theirs PATH=/set PBS_O_QUEUE=route"), "PBS_O_PATH=/theirs PATH=/set PBS_O_QUEUE=route")
}

func TestOutputPaths(t *testing.T) {
	for _, c := range []struct{ name, written, job, member string }{
		{"work", "", "/work/work.o42", "/work/work.o42-7"},
		{"work", "logs/", "/work/logs/work.o42", "/work/logs/work.o42-7"},
		{"work", ".", "/work/work.o42", "/work/work.o42-7"},
		{"work", "..", "/work/../work.o42", "/work/../work.o42-7"},
		{"work", "./out", "/work/out", "/work/out-7"},
		{"work", "~/out", "/home/alice/out", "/home/alice/out-7"},
		{"work", "/dev/null", "/dev/null", "/dev/null"},
		{"work", "/dev/shm/out", "/dev/shm/out", "/dev/shm/out-7"},
		{"work", "$DATA/${USER}_x", "/data/alice_x", "/data/alice_x-7"},
		{"work", "$PBS_JOBID.log", "/work/42.head.log", "/work/42[7].head.log"},
		{"work", "o.^array_index^", "/work/o.^array_index^", "/work/o.7"},
		{"work", "$NO.${NO}.${USER.$.${}$", "/work/$NO.${NO}.${USER.$.${}$", "/work/$NO.${NO}.${USER.$.${}$-7"},
		{"../$DATA", "", "/work/.._$DATA.o42", "/work/.._$DATA.o42-7"},
		{"..", "$PBS_JOBNAME/out", "/work/_/out", "/work/_-7/out"},
		{"/etc/x", "$PBS_JOBNAME", "/work/_etc_x", "/work/_etc_x-7"},
		{strings.Repeat("n", 256), "", "/work/" + strings.Repeat("n", 220) + ".o42", "/work/" + strings.Repeat("n", 220) + ".o42-7"},
	} {
		spec := func(a *api.Assignment) { a.Job.Spec.Name, a.Job.Spec.Output = c.name, c.written }
		job, one := settingOf("DATA=/data", spec).launch(nil, nil), settingOf("DATA=/data", spec, member).launch(nil, nil)
		if job.Output.Path != c.job || one.Output.Path != c.member || job.Error != nil {
			t.Errorf("%q of %q gives %q and %q, want %q and %q", c.written, c.name, job.Output.Path, one.Output.Path, c.job, c.member)
		}
	}
	if got := settingOf("", func(a *api.Assignment) { a.Job.Spec.Error = "/work/" }).launch(nil, nil).Error.Path; got != "/work/work.e42" {
		t.Errorf("the default error path is %q", got)
	}
}

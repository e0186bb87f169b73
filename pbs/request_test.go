package pbs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/api"
)

func begins(month time.Month, day, hour, second int) string {
	return fmt.Sprintf("begin_ns:%d", time.Date(2027, month, day, hour, 0, second, 0, time.UTC).UnixNano())
}

func TestOptions(t *testing.T) {
	checkAll(t, map[string][]reading{
		"plain": {
			{header: "-q a@server -A x -p -5 -hn -r n -c n", shares: "exclusive", spec: `queue:"a" account:"x" priority:-5 hold:true no_rerun:true`},
			{header: `-F "-x 'a b'"`, spec: `args:["-x","a b"]`},
			{header: "-p 1024", fails: "-1024 to 1023"},
			{header: "-r maybe", fails: "y or n"},
			{header: "--nodes=2", fails: "line 2: --nodes=2 is not a qsub option"},
			{header: "-u bob", warns: "-u bob is ignored"},
		},
		"mail": {
			{header: "-M a@x,b@y\n-m abe", spec: `mail_points:"abe" mail_users:["a@x","b@y"]`, warns: "line 3: -m abe"},
			{header: "-M a@x -m n", spec: `mail_points:"n" mail_users:"a@x"`},
			{header: "-m x", fails: "-m x"},
		},
		"start time": {
			{header: "-a 1800.30", spec: begins(1, 31, 18, 30)},
			{header: "-a 0900", spec: begins(2, 1, 9, 0)},
			{header: "-a 300900", spec: begins(3, 30, 9, 0)},
			{header: "-a 06010900", spec: begins(6, 1, 9, 0)},
			{header: "-a 2706010900", spec: begins(6, 1, 9, 0)},
			{header: "-a 202601010900", warns: "has passed"},
			{header: "-a 999901010900", fails: "past the limit"},
			{header: "-a 2500", fails: "hhmm"},
		},
		"attributes": {
			{header: "-W group_list=g@h,umask=27", spec: `group:"g" umask:23`},
			{header: "-W stagein=a@h:/b,c@h:d,stageout=e@:f", spec: `stage_in:[{node_path:"a" host:"h" host_path:"/b"},{node_path:"c" host:"h" host_path:"d"}] stage_out:{node_path:"e" host_path:"f"}`},
			{header: "-W x=NACCESSPOLICY:SINGLEJOB", shares: "exclusive"},
			{header: "-l naccesspolicy=SingleUser", shares: "single-user"},
			{header: "-l naccesspolicy=singleuser", line: "-W x=NACCESSPOLICY:SHARED"},
			{header: "-l naccesspolicy=uniqueuser", shares: "others[naccesspolicy=uniqueuser]", warns: "is ignored"},
			{header: "-W x=QOS:High", spec: `qos:"High"`},
			{header: `-W x="QOS:a;ADVRES:course.1"`, line: "-l qos=b", spec: `qos:"b" reservation:"course.1"`},
			{header: "-W x=FLAGS:ADVRES:course", spec: `reservation:"course"`},
			{header: "-l advres", fails: "line 2: advres: the reservation"},
			{header: "-l qos=a/b", fails: "the QOS"},
			{header: "-l place=GROUP=Switch", shares: "set=Switch"},
			{header: "-l place=group=switch", line: "-l place=excl", shares: "exclusive"},
			{header: "-l place=group=switch=s1", fails: "key alone"},
			{header: "-l place=group=", fails: "name is missing"},
			{header: "-W umask=999", fails: "octal"},
		},
		"dependencies": {
			{header: "-W depend=after:1.srv:2[3],afterok:4[].srv@srv,afternotok:5\n-W depend=afterany:6", spec: `dependencies:[{job:{number:1} written:"1.srv"},{job:{number:2 index:3}},
				{condition:CONDITION_COMPLETED job:{number:4} written:"4[].srv"},{condition:CONDITION_FAILED job:{number:5}},{condition:CONDITION_ENDED job:{number:6}}]`},
			{header: "-W depend=afterstartarray:1[],afterokarray:2[][5]", spec: `dependencies:[{job:{number:1} members:4294967295},{condition:CONDITION_COMPLETED job:{number:2} members:5}]`},
			{header: "-W depend=beforeok:1,beforeanyarray:2[],on:2", spec: `awaited:2 dependencies:[{condition:CONDITION_COMPLETED job:{number:1} before:true},
				{condition:CONDITION_ENDED job:{number:2} members:4294967295 before:true}]`},
			{header: "-W depend=after:1", line: "-W depend=after:2[1,3]", spec: `dependencies:[{job:{number:2 index:1}},{job:{number:2 index:3}}]`, warns: "replace the earlier ones"},
			{header: "-W depend=syncwith:1", fails: "type syncwith is not supported"},
			{header: "-W depend=afterok:", fails: "names no job"},
			{header: "-W depend=afterok:$FIRST", fails: "not expanded"},
			{header: "-W depend=afterok:1[1-200000]", fails: "limit of 100000"},
		},
		"limits": {
			{header: "-l nodes=100001", fails: "limit of 100000"},
			{header: "-l nodes=99999+2", fails: "limit of 100000"},
			{header: "-d " + strings.Repeat("${", 3000), fails: "at most 4096 bytes"},
			{header: "-l nodes=0", fails: "from 1"},
			{header: "-l nodes=1:ppn=99999999999", fails: "limit"},
			{header: "-l ncpus=64,pmem=1e", fails: "more memory than can be counted"},
		},
	})
}

func TestLaterLayersBeatEarlierOnes(t *testing.T) {
	n := func(n uint32) *uint32 { return &n }
	gib := new(uint64(1 << 30))
	checkAll(t, map[string][]reading{
		"-l": {
			{header: "-l nodes=2:ppn=8,mem=8gb", line: "-l nodes=4", shares: "4x1 2G"},
			{header: "-l nodes=2:ppn=8,mem=8gb", line: "-l select=1:ncpus=2:mem=1gb", shares: "1x2 1G mpi=1 omp=2 free"},
			{header: "-l select=2:mem=4gb,place=pack", line: "-l nodes=4", shares: "4x1 2G"},
			{header: "-l select=2:mem=4gb", line: "-l mem=2gb", shares: "2x0 1G mpi=1 omp=1 free"},
			{header: "-l ncpus=4,pmem=4gb", line: "-l mem=2gb", shares: "1x4 2G"},
			{header: "-l nodes=1:ppn=2:gpus=1:ib", line: "-l ncpus=4", shares: "1x4 gpus=1 [ib]"},
			{header: "-l nodes=2:gpus=2", line: "-l gpus=0", shares: "2x1 gpus=0"},
			{header: "-l nodes=2:gpus=2", line: "-l nodes=3", shares: "3x1", warns: "with them their GPUs"},
			{header: "-l procs=8,tpn=2", line: "-l procs=4", shares: "2x2"},
		},
		"flags": {
			{header: "-l nodes=2:ppn=8", flags: ResourceFlags{CPUs: n(4)}, shares: "2x4"},
			{header: "-l nodes=2:ppn=8,pmem=1gb", flags: ResourceFlags{CPUs: n(4)}, shares: "2x4 4G"},
			{header: "-l nodes=2:ppn=8,mem=8gb", flags: ResourceFlags{Nodes: n(4)}, shares: "4x8 2G"},
			{header: "-l nodes=2:ppn=8,mem=8gb,ngpus=4", flags: ResourceFlags{MemBytes: gib, GPUs: n(0)}, shares: "2x8 1G gpus=0"},
			{header: "-l select=2:ncpus=8:mpiprocs=8", flags: ResourceFlags{Nodes: n(3), CPUs: n(4)}, shares: "3x4 mpi=4 omp=4"},
			{header: "-l procs=8", flags: ResourceFlags{Nodes: n(2)}, shares: "2x4"},
			{header: "-l procs=8", flags: ResourceFlags{CPUs: n(2)}, shares: "1x2"},
			{header: "-l procs=8", flags: ResourceFlags{MemBytes: gib}, shares: "8x1 128M free", warns: "for the whole job"},
			{header: "-l nodes=n1:ppn=8+1", flags: ResourceFlags{Nodes: n(3)}, shares: "3x8", warns: "drops its other parts"},
			{header: "-l nodes=1:intel", flags: ResourceFlags{Features: []string{"amd"}}, shares: "1x1 [amd]", warns: "replaces the feature intel"},
			{header: "-n -l walltime=60", flags: ResourceFlags{Exclusive: new(false), Walltime: new(1500 * time.Millisecond)}, shares: "2s"},
		},
		"what is not said is left to the queue": {
			{flags: ResourceFlags{CPUs: n(4)}, shares: "0x4"},
			{flags: ResourceFlags{Nodes: n(1)}, shares: "1x0"},
			{flags: ResourceFlags{MemBytes: gib}, shares: "1G"},
		},
	})
}

func TestAlteringKeepsWhatIsNotNamed(t *testing.T) {
	for _, c := range []struct{ header, change, want string }{
		{"-l nodes=2:ppn=4,mem=8gb,walltime=60,cput=5", "nodes=4:ppn=4", "4x4 2G 60s others[cput=5]"},
		{"-l select=2:ncpus=2,place=scatter:excl", "select=3:ncpus=2", "3x2 mpi=1 omp=2 exclusive"},
		{"-l procs=4,mem=4gb,gpus=1", "tpn=2", "2x2 2G gpus=2"},
	} {
		job, _ := reading{header: c.header}.read()
		before := describe(job.Spec.Resources)
		r := NewRequest(job.Spec, submitter())
		if err := r.Apply([]Option{{Flag: 'l', Value: c.change}}); err != nil || r.Finish() != nil {
			t.Fatal(c.change, err)
		}
		if got := describe(r.Spec.Resources); got != c.want || len(r.Warnings) > 0 || describe(job.Spec.Resources) != before {
			t.Errorf("%s, then %s: got %s and %q, want %s", c.header, c.change, got, r.Warnings, c.want)
		}
	}
}

func TestEnvironment(t *testing.T) {
	for _, c := range []struct{ header, line, want string }{
		{"-N x", "", ""},
		{`-v SEED,A="1,2",B='x y',C=3\,4,D= -v "E=5,F=it's"`, "", "SEED=7|A=1,2|B=x y|C=3,4|D=|E=5|F=it's"},
		{"-V -v A=1,SEED=8", `-v A="2,3"`, "HOME=/home/u|SEED=8|A=2,3"},
	} {
		r, err := reading{header: c.header, line: c.line}.read()
		if err != nil {
			t.Fatal(err)
		}
		if env, _ := r.Environment(); strings.Join(env, "|") != c.want {
			t.Errorf("%s: got %q, want %s", c.header, env, c.want)
		}
	}
	reading{header: "-v UNSET", warns: "UNSET is not set here"}.check(t)
	r, _ := reading{header: "-v A=" + strings.Repeat("x", api.MaxEnvBytes)}.read()
	if _, err := r.Environment(); err == nil {
		t.Error("an environment past the limit is accepted")
	}
}

func TestACommandLineWithOtherDefaults(t *testing.T) {
	options, operands, err := ParseOptions([]string{"-zo", "out", "job.sh", "-W", "block=true", "--", "-h"})
	if err != nil || !slices.Equal(operands, []string{"job.sh", "-h"}) {
		t.Fatal(operands, err)
	}
	r := NewRequest(&api.JobSpec{SubmitDir: "/proj"}, submitter())
	r.TwoStreams = true
	if err := r.Apply(options); err != nil || r.Finish() != nil {
		t.Fatal(err)
	}
	if !r.Quiet || !r.Block || r.Spec.Hold || r.Spec.Output != "out" || r.Spec.Error != "./" {
		t.Errorf("got %+v", r)
	}
}

func TestJobName(t *testing.T) {
	if got := JobName("é\x1b\xff\u00a0" + strings.Repeat("é", 200)); got != "é___"+strings.Repeat("é", 125) {
		t.Errorf("got %q", got)
	}
}

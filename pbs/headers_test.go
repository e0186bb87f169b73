package pbs

import "testing"

// TestHeaderSpellings has each kind of spelling that real job scripts use.
func TestHeaderSpellings(t *testing.T) {
	checkAll(t, map[string][]reading{
		"value glued to its flag": {
			{header: "-lselect=2:ncpus=3\n-eerr -joe\n-Wumask=022", shares: "2x3 mpi=1 omp=3 free", spec: `umask:18`},
			{header: `-N="x"`, spec: `name:"x"`},
			{script: "#PBS-N x\n", spec: `name:"x"`},
		},
		"blanks": {
			{header: "\t-q\tlong  ", spec: `queue:"long"`},
			{script: "  #PBS\u00a0-q\u00a0long\u200b\n#PBS\xa0-N\xa0x\n", spec: `queue:"long" name:"x"`},
			{header: "-l nodes=2, walltime=60 ,mem=2g", shares: "2x1 1G 60s"},
			{header: "-l nodes = 2", fails: "line 2: nodes needs a value"},
		},
		"several options on a line": {
			{header: "-N fit -m a -l mem=3gb", shares: "1x0 3G", spec: `name:"fit" mail_points:"a"`, warns: "line 2: -m a has no effect"},
		},
		"trailing comment": {
			{header: "-l nodes=3 # was nodes=5\n-N fit #name, it's \\", shares: "3x1", spec: `name:"fit"`},
			{header: `-N a#b -A "#1"`, spec: `name:"a#b" account:"#1"`},
			{header: "-l nodes=3#three", fails: "put a space before a comment"},
		},
		"stray word": {
			{header: "-N two words -q a", spec: `name:"two" queue:"a"`, warns: "line 2: words is ignored"},
			{header: "-l nodes=2 walltime=60", shares: "2x1", warns: "walltime=60 is ignored"},
		},
		"repeated flag": {
			{header: "-q a\n-l nodes=2,walltime=9\n-q b\n-l walltime=60", shares: "2x1 60s", spec: `queue:"b"`},
			{header: "-q a -l nodes=2,walltime=9", line: "-q c -l walltime=70", shares: "2x1 70s", spec: `queue:"c"`},
		},
		"switched-off or late directive": {
			{script: "##PBS -q a\n# PBS -q a\n#PBSX -q a\n \t\n: x\n#PBS -N x\n", spec: `name:"x"`},
			{script: "#PBS -N x\nset -e\n#PBS -q a\n#PBS -q b\n", spec: `name:"x"`, warns: "line 3: #PBS is ignored from here on, because line 2"},
			{script: "#pbs -q a\n", warns: "line 1: #pbs is only a comment"},
			{script: "#SBATCH -n 4\n#SBATCH -t 5\n", warns: "line 1: #SBATCH lines are ignored"},
		},
		"typographic marks": {
			{header: "–l nodes=3", shares: "3x1", warns: "line 2: –l starts with the dash"},
			{header: "\x96l nodes=3", shares: "3x1", warns: "read as a hyphen"},
			{header: "-A “a b” -P ‘c d’ -N \x93e\x94", spec: `account:"a b" project:"c d" name:"e"`},
			{header: "-N it's", fails: "line 2: a quotation mark is not closed"},
		},
		"no shebang": {
			{script: "#PBS -S /bin/ksh\ntrue", spec: `shell:"/bin/ksh"`},
			{script: "\n#PBS -S /bin/a@other,/bin/b\n", spec: `shell:"/bin/b"`},
		},
		"odd shebang": {
			{script: "#! /bin/ksh\n#PBS -N x\n", spec: `name:"x"`},
			{script: "#/bin/zsh\n#!/usr/bin/perl -w\n#PBS -N x\n", spec: `name:"x"`},
		},
		"line ends": {
			{script: "#PBS -q long\r\n#PBS -N x\r\n", spec: `queue:"long" name:"x"`},
			{script: "#PBS -q long\r#PBS -N x\r", spec: `queue:"long" name:"x"`},
			{script: "#PBS -l nodes=2,\\\r\nwalltime=60 \\\r\n#PBS -N x\\\n  -q a\n", shares: "2x1 60s", spec: `name:"x" queue:"a"`},
		},
		"byte-order mark": {{script: "\ufeff#!/bin/sh\n#PBS -N x\n", spec: `name:"x"`}},
		"time fields past 59, or unpadded": {
			{header: "-l walltime=00:60:00", shares: "3600s"},
			{header: "-l walltime=168:0:0", shares: "604800s"},
		},
		"one, two or four time fields": {
			{header: "-l walltime=900", shares: "900s"},
			{header: "-l walltime=2:15.1", shares: "136s"},
			{header: "-l walltime=3:00:00:00", shares: "259200s"},
			{header: "-l walltime=0", warns: "the queue's applies"},
			{header: "-l walltime=1-00:00:00", fails: "line 2: walltime=1-00:00:00"},
		},
		"size spellings": {
			{header: "-l mem=6GB", shares: "1x0 6G"}, {header: "-l MEM=6Gb", shares: "1x0 6G"},
			{header: "-l mem=6g", shares: "1x0 6G"}, {header: "-l mem=6144mb", shares: "1x0 6G"},
			{header: "-l mem=6", shares: "1x0 6B", warns: "only 6 bytes"},
		},
		"kinds of memory": {
			{header: "-l nodes=2:ppn=4,mem=8gb", shares: "2x4 4G"},
			{header: "-l nodes=1:ppn=6+1:ppn=2,mem=8gb", shares: "1x6 6G + 1x2 2G"},
			{header: "-l nodes=2:ppn=4,pmem=1gb", shares: "2x4 4G"},
			{header: "-l nodes=2:ppn=4,pmem=1gb,mem=2gb", shares: "2x4 4G"},
			{header: "-l pmem=1gb", shares: "0x1 1G"},
			{header: "-l vmem=8gb", shares: "others[vmem=8gb]", warns: "line 2: vmem=8gb is ignored"},
			{header: "-l select=2:ncpus=4:mem=8gb", shares: "2x4 8G mpi=1 omp=4 free"},
			{header: "-l nodes=2:ppn=4:mem=8gb", shares: "2x4 8G"},
		},
		"several parts": {
			{header: "-l nodes=12:ppn=8+1:ppn=4", shares: "12x8 + 1x4"},
			{header: "-l nodes=n1+n2:ppn=2+n1:ppn=3", shares: "1x4 @n1 + 1x2 @n2"},
			{header: "-l nodes=300", shares: "300x1"},
		},
		"host for a count": {
			{header: "-l nodes=host:ppn=15", shares: "1x15 @host"},
			{header: "-l nodes=03", shares: "3x1"},
			{header: "-l host=n4,ncpus=2", shares: "1x2 @n4"},
			{header: "-l nodes=1.5", fails: "1.5 is not a count"},
		},
		"features in any position": {
			{header: "-l nodes=2:fast:ppn=6:K80", shares: "2x6 [fast K80]"},
			{header: "-l feature=fast:ib,nodes=1:ib", shares: "1x1 [fast ib]"},
			{header: "-l feature=a|b", fails: "a|b is not supported"},
			{header: "-l nodes=1:ppn=2:walltime=1:00:00", fails: "put a comma before it"},
		},
		"GPU mode": {
			{header: "-l nodes=2:gpus=3:shared", shares: "2x1 gpus=3"},
			{header: "-l nodes=1:gpus=1:default", shares: "1x1 gpus=1"},
			{header: "-l nodes=1:gpus=1:exclusive_process", shares: "1x1 gpus=1", warns: "GPU mode exclusive_process"},
			{header: "-l nodes=1:gpus=1:exclusive_thread", shares: "1x1 gpus=1", warns: "GPU mode exclusive_thread"},
		},
		"GPUs as their own resource": {
			{header: "-l ngpus=3", shares: "1x0 gpus=3"},
			{header: "-l ngpus=3,nodes=2", shares: "1x1 gpus=2 + 1x1 gpus=1"},
			{header: "-l gpus=0", shares: "gpus=0"},
			{header: "-l procs=6,gpus=1", shares: "6x1 gpus=1 free"},
			{header: "-l procs=6,gpus=1,tpn=2", shares: "3x2 gpus=2"},
			{header: "-l nodes=2:gpus=1,ngpus=3", fails: "keep one of them"},
			{header: "-l ngpus=65", fails: "past the limit"},
		},
		"cores anywhere": {
			{header: "-l procs=8,tpn=2", shares: "4x2"},
			{header: "-l procs=7,tpn=2", shares: "3x2 + 1x1"},
			{header: "-l procs=8,mem=4gb", shares: "8x1 512M free"},
			{header: "-l nodes=2,ppn=8", shares: "2x8"},
		},
		"cores without select": {
			{header: "-l ncpus=6,mem=9gb", shares: "1x6 9G"},
			{header: "-l ncpus=6,nodes=1", shares: "1x6"},
			{header: "-l ncpus=6,nodes=2", shares: "2x3", warns: "3 on each node"},
			{header: "-l ncpus=6,nodes=1:ppn=2", fails: "ncpus=6: it cannot be combined with nodes=1:ppn=2"},
		},
		"no size at all": {{header: "-N x", spec: `name:"x"`}},
		"several chunks": {
			{header: "-l walltime=1,select=3:ncpus=4+1:ncpus=2:ngpus=1", shares: "3x4 gpus=0 mpi=1 omp=4 + 1x2 gpus=1 mpi=1 omp=2 free 1s"},
			{header: "-l select=ncpus=8:mpiprocs=2:ompthreads=4:host=n1", shares: "1x8 mpi=2 omp=4 @n1 free"},
			{header: "-l place=scatter:excl,select=2", shares: "2x0 mpi=1 omp=1 exclusive"},
			{header: "-l select=2,place=pack:group=rack", shares: "2x0 mpi=1 omp=1 pack set=rack"},
		},
		"chunk without ncpus":      {{header: "-l select=3:mpiprocs=4", shares: "3x0 mpi=4 omp=1 free"}},
		"site-specific chunk keys": {{header: "-l select=1:ncpus=2:cpu_gen=zen", shares: "1x2 mpi=1 omp=2 [cpu_gen=zen] free"}},
		"site-specific resources": {
			{header: "-l disks=a/x+b/y", shares: "others[disks=a/x+b/y]", warns: "line 2: disks=a/x+b/y is ignored"},
			{header: "-l mounts=a:b", shares: "others[mounts=a:b]", warns: "mounts"},
			{header: "-l tag=k=v", shares: "others[tag=k=v]", warns: "tag"},
			{header: `-l tag="a,b",nodes=2`, shares: "2x1 others[tag=a,b]", warns: "tag"},
			{header: "-l waltime=60", shares: "others[waltime=60]", warns: "did you mean walltime?"},
		},
		"resource without a value": {
			{header: "-l walltime=5:00,wd", shares: "300s", spec: `dir:"/proj"`},
			{header: "-l scratch", shares: "others[scratch=true]", warns: "scratch"},
		},
		"another machine's size words": {
			{header: "-l mppwidth=48", shares: "48x1 free"},
			{header: "-l mppwidth=48,mppnppn=24", shares: "2x24"},
			{header: "-l mppwidth=48,mppdepth=2", fails: "mppdepth=2"},
			{header: "-L tasks=2:lprocs=8", fails: "not supported"},
		},
		"nodes and select together": {
			{header: "-l nodes=2\n-l select=4", fails: "job line 3: select=4: it cannot be combined with nodes=2 (job line 2)"},
			{header: "-l nodes=2,procs=4", fails: "cannot be combined"},
		},
		"project": {{header: "-P project", spec: `project:"project"`}},
		"Pro array": {
			{header: "-J 10001-12200%190", spec: `array:{ranges:{first:10001 last:12200 step:1} limit:190} dotted_index:true`},
			{header: "-J 0-20:5", spec: `array:{ranges:{last:20 step:5}} dotted_index:true`},
			{header: "-J 0-10000000", fails: "more than the limit"},
		},
		"Torque array": {
			{header: "-t 3,8,20-22", spec: `array:{ranges:[{first:3 last:3 step:1},{first:8 last:8 step:1},{first:20 last:22 step:1}]}`},
			{header: "-t 40", spec: `array:{ranges:{first:40 last:40 step:1}}`},
		},
		"index in a path": {
			{header: "-o run.^array_index^.log -J 0", spec: `output:"run.^array_index^.log" array:{ranges:{step:1}} dotted_index:true`},
			{header: "-o /dev/null -e logs -t 0", spec: `output:"/dev/null" error:"logs/" array:{ranges:{step:1}}`},
		},
		"host, variables and quotes in a path": {
			{header: `-o localhost:$PBS_O_WORKDIR/x."$PBS_JOBID"`, spec: `output:"$PBS_O_WORKDIR/x.$PBS_JOBID"`},
			{header: "-o login1:x -e ~/y", spec: `output:"$HOME/x" error:"$HOME/y"`},
			{header: "-o ${PBS_O_WORKDIR}/logs -e $HOME/y", spec: `output:"${PBS_O_WORKDIR}/logs/" error:"$HOME/y"`},
			{header: "-o far:/proj/x", spec: `output:"/proj/x"`, warns: "the host is ignored"},
			{header: "-o $NOWHERE/x", spec: `output:"$NOWHERE/x"`, warns: "$NOWHERE"},
		},
		"output to a directory":         {{header: "-o logs/ -e logs", spec: `output:"logs/" error:"logs/"`}},
		"directory that does not exist": {{header: "-o missing/out.$PBS_JOBID", spec: `output:"missing/out.$PBS_JOBID"`, warns: "line 2: the directory /proj/missing does not exist"}},
		"one path for both streams": {
			{header: "-o a.log\n-e ./a.log", spec: `output:"a.log"`},
			{header: "-o a -e b -j oe", spec: `output:"a"`},
			{header: "-o a -e b -j eo", spec: `output:"b" join_to_error:true`},
			{header: "-j eo", spec: `join_to_error:true`},
			{header: "-j n", spec: `error:"./"`},
			{header: "-j oe", line: "-e b", spec: `error:"b"`},
		},
		"start directory": {
			{header: "-d .", spec: `dir:"/proj"`},
			{header: "-d ~/run$SEED", spec: `dir:"/home/u/run7"`},
			{header: "-w sub -o x", spec: `submit_dir:"/proj/sub" output:"/proj/x"`},
			{header: "-d /scratch/$PBS_JOBID", fails: "$PBS_JOBID has no value"},
		},
		"keep": {
			{header: "-k oe -o a", spec: `output:"$HOME/" error:"$HOME/"`, warns: "-o a is ignored"},
			{header: "-k doe -o a -e b", spec: `output:"a" error:"b"`},
			{header: "-k oe", line: "-o a", spec: `output:"a" error:"$HOME/"`},
		},
		"names": {
			{header: "-N 7.run-b", spec: `name:"7.run-b"`},
			{header: `-N "a b/c"`, spec: `name:"a_b_c"`, warns: "named a_b_c"},
			{header: "-N -l nodes=2", fails: "-N needs a value"},
		},
		"unknown -W key": {{header: "-W frob=true", warns: "line 2: -W frob=true is ignored"}},
	})
}

#!/bin/sh
# The script of every job. Its arguments are: ledger, name, style, ticks, exit status, and a file to look at with each tick.
ledger=$1 name=$2 style=$3 ticks=$4 status=$5 file=$6

note() { echo "$1 $name $BATCHD_JOB_ID $BATCHD_ATTEMPT $BATCHD_NODE ${2:--}" >>"$ledger"; }

work() {
	while [ "$ticks" -gt 0 ]; do
		sleep 0.2
		[ -e "$file" ]
		note tick
		ticks=$((ticks - 1))
	done
}

case $style in
task)
	note join "$CUDA_VISIBLE_DEVICES"
	work
	exit
	;;
daemon)
	trap '' TERM
	ticks=1000000
	work
	;;
esac

note start "$CUDA_VISIBLE_DEVICES"
case $style in
wide) batchd exec --each-node -- sh "$0" "$ledger" "$name" task "$ticks" 0 "$file" || status=9 ;;
untidy) setsid --fork sh "$0" "$ledger" "$name" daemon 0 0 "$file" && work ;;
*) work ;;
esac
echo "output of attempt $BATCHD_ATTEMPT"
note end "$status"
exit "$status"

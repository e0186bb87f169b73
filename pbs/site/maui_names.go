package site

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/batchd/batchd/pbs/qmgr"
)

// This file has the names that Maui 3.3 knows, and why those that are not carried over are not.

const (
	nothingLikeIt = "batchd has nothing like it"
	noBank        = "batchd has no allocation bank: batchd report gives each account's use"
	noIdleLimit   = "every waiting job is considered: limit.queued refuses submissions past a number"
)

var mauiCarried = sync.OnceValue(func() []string {
	return strings.Fields(`ADMIN1 ADMIN2 ADMINS CREDWEIGHT USERWEIGHT GROUPWEIGHT ACCOUNTWEIGHT QOSWEIGHT CLASSWEIGHT
		FSWEIGHT FSUSERWEIGHT FSGROUPWEIGHT FSACCOUNTWEIGHT SERVICEWEIGHT QUEUETIMEWEIGHT XFACTORWEIGHT RESWEIGHT PROCWEIGHT PEWEIGHT
		TARGETWEIGHT TARGETXFACTORWEIGHT FSPOLICY FSDEPTH FSINTERVAL FSDECAY BACKFILLPOLICY BACKFILLMETRIC RESERVATIONDEPTH RESERVATIONPOLICY
		NODEALLOCATIONPOLICY NODEACCESSPOLICY NODESETPOLICY NODESETATTRIBUTE NODESETLIST NODEMAXLOAD PREEMPTPOLICY
		SYSTEMMAXJOBWALLTIME SYSTEMMAXPROCPERJOB FSQOSWEIGHT FSCLASSWEIGHT BYPASSWEIGHT NODEWEIGHT MEMWEIGHT SWAPWEIGHT DISKWEIGHT
		WALLTIMEWEIGHT PSWEIGHT TARGETQUEUETIMEWEIGHT`)
})

var mauiUncarried = sync.OnceValue(func() qmgr.Groups {
	return qmgr.Groups{
		qmgr.Unneeded.For("SERVERHOST SERVERPORT SERVERMODE SERVERNAME SERVERHOMEDIR SERVERCONFIGFILE SCHEDCFG CLIENTCFG CLIENTTIMEOUT RMCFG RMTYPE RMHOST RMPORT RMNAME "+
			"RMSERVER RMEPORT RMNMPORT RMTIMEOUT RMAUTHTYPE RMCONFIGFILE RMLOCALDISKFS MCSOCKETPROTOCOL LOCKFILE TOOLSDIR DEFAULTDOMAIN DEFAULTQMHOST APIFAILURETHRESHHOLD",
			"the scheduler is part of the server"),
		qmgr.Unneeded.For("RMPOLLINTERVAL JOBAGGREGATIONTIME NODEPOLLFREQUENCY MAXSLEEPITERATION MAXJOBPERITERATION NODESYNCTIME JOBSYNCTIME JOBPURGETIME NODEPURGETIME "+
			"JOBMAXSTARTTIME NODEDOWNSTATEDELAYTIME RESERVATIONRETRYTIME", "nothing polls: each change is acted on as it happens"),
		qmgr.Unneeded.For("LOGFILE LOGFILEMAXSIZE LOGFILEROLLDEPTH LOGLEVEL LOGDIR LOGFACILITY USESYSLOG TRAP*", "the daemons log to standard error"),
		qmgr.Unneeded.For("STATDIR CHECKPOINTFILE CHECKPOINTINTERVAL CHECKPOINTEXPIRATIONTIME PLOT* DISPLAYFLAGS", "the servers keep the state and the history"),
		qmgr.Unneeded.For("SIM* STEPCOUNT", "batchd simulate needs no settings"),
		qmgr.Unneeded.For("DEFERTIME DEFERCOUNT DEFERSTARTCOUNT", "no job is deferred for a node's fault"),
		qmgr.Unneeded.For("ADMIN3 ADMIN4", "everyone may look"),
		qmgr.Unneeded.For("BACKFILLDEPTH RESDEPTH", "every waiting job is considered"),
		qmgr.Unneeded.For("JOBNODEMATCHPOLICY", "nodes=N always means N hosts"),
		qmgr.Unneeded.For("ENABLEMULTIREQJOBS ENABLEMULTINODEJOBS", "every request may have several nodes, and parts that differ"),
		qmgr.Unneeded.For("ENABLENEGJOBPRIORITY", "a priority may always be negative"),
		qmgr.Unneeded.For("NODEAVAILABILITYPOLICY RESOURCEAVAILABILITYPOLICY NODELOADPOLICY", "a node is full by what its jobs asked for, and busy by its agent's --max-load"),
		qmgr.Unneeded.For("RESOURCELIMITPOLICY RESLIMITPOLICY WCVIOLATIONACTION", "a job is held to its CPUs, memory and walltime on the node"),
		qmgr.Unneeded.For("FSSECONDARYGROUPS IGNPBSGROUPLIST", "a job counts for the first of its owner's groups that the policy names"),
		qmgr.Unsupported.For("ADMINHOSTS", "operators act from a server, or from a host named in admin_hosts"),
		qmgr.Unsupported.For("AMCFG BANK*", noBank),
		qmgr.Unsupported.For("JOBMAXOVERRUN", "a job ends at its walltime"),
		qmgr.Unsupported.For("REJECTNEGPRIOJOBS", "a job of any priority may start"),
		qmgr.Unsupported.For("JOBPRIOACCRUALPOLICY USESYSTEMQUEUETIME", "a job's wait counts from when it could first have started"),
		qmgr.Unsupported.For("CREDCAP USERCAP GROUPCAP ACCOUNTCAP QOSCAP CLASSCAP FSCAP FSUSERCAP FSGROUPCAP FSACCOUNTCAP FSQOSCAP FSCLASSCAP SERVICEWCAP QUEUETIMECAP "+
			"XFACTORCAP BYPASSCAP RESCAP NODECAP PROCCAP MEMCAP SWAPCAP DISKCAP PSCAP PECAP WALLTIMECAP TARGETCAP TARGETQUEUETIMECAP TARGETXFACTORCAP USAGECAP "+
			"CONSUMEDCAP REMAININGCAP PERCENTCAP ATTRCAP SPVIOLATIONCAP", "no part of a priority is capped"),
		qmgr.Unsupported.For("USAGEWEIGHT USAGEEXECUTIONTIMEWEIGHT CONSUMEDWEIGHT REMAININGWEIGHT PERCENTWEIGHT ATTRWEIGHT ATTRATTRWEIGHT ATTRSTATEWEIGHT JOBPRIOF "+
			"SPVIOLATIONWEIGHT UJOBWEIGHT UPROCWEIGHT XFMINWCLIMIT", "a priority has no such part"),
		qmgr.Unsupported.For("UFSWEIGHT GFSWEIGHT AFSWEIGHT DIRECTSPECWEIGHT SERVICETARGETWEIGHT XFACTORTARGETWEIGHT QUEUETIMETARGETWEIGHT",
			"it is an old name: set the weight under [priority]"),
		qmgr.Unsupported.For("MAXJOBQUEUEDPER* SMAXJOBQUEUEDPER*", noIdleLimit),
		qmgr.Unsupported.For("MAXJOBPER* MAXPROCPER* MAXNODEPER* SMAXJOBPER* SMAXPROCPER* SMAXNODEPER*", `it is an old form: set limit under [user."*"], [group."*"] or [account."*"]`),
		qmgr.Unsupported.For("MAXPEPER* SMAXPEPER* MAXPROCSECONDPER* SMAXPROCSECONDPER* SYSTEMMAXPROCSECONDPERJOB", "limits count jobs, CPUs, GPUs, nodes and memory"),
		qmgr.Unsupported.For("BACKFILLTYPE BACKFILLMAXSCHEDULES BACKFILLPROCFACTOR BFCHUNKDURATION BFCHUNKSIZE BFPRIORITYPOLICY RESERVATIONQOSLIST RESERVATIONTHRESHOLDTYPE "+
			"RESERVATIONTHRESHOLDVALUE RESCTLPOLICY NODESETDELAY NODESETPRIORITYTYPE NODESETTOLERANCE NODECPUOVERCOMMITFACTOR NODEMEMOVERCOMMITFACTOR NODEALLOCMAXPS "+
			"NODEUNTRACKEDLOADFACTOR ALLOCLOCALITYPOLICY TASKDISTRIBUTIONPOLICY JOBSIZEPOLICY FEATURENODETYPEHEADER FEATUREPARTITIONHEADER FEATUREPROCSPEEDHEADER "+
			"FSCONFIGFILE FSENFORCEMENT USEMACHINESPEED USEMACHINESPEEDFORFS USECPUTIME USEJOBREGEX USELOCALMACHINEPRIORITY DEFAULTACCOUNT DEFAULTCLASSLIST "+
			"MAILPROGRAM FEEDBACKPROGRAM NOTIFICATIONPROGRAM NOTIFICATIONINTERVAL PARIGNQUEUELIST PARCFG SYSCFG COMPUTEHOSTS MINDISPATCHTIME MINADMINSTIME QOSNAME", nothingLikeIt),
	}
})

// mauiAttributes has, for each parameter that configures a subject, the attributes that are carried over.
var mauiAttributes = sync.OnceValue(func() map[string][]string {
	const shared = "PRIORITY MAXJOB MAXPROC MAXNODE MAXMEM FSTARGET "
	const party = shared + "QDEF QLIST "
	const perUser = "MAXJOB[USER] MAXPROC[USER] MAXNODE[USER] MAXMEM[USER] "
	return map[string][]string{
		"USERCFG":    strings.Fields(party + "ADEF"),
		"GROUPCFG":   strings.Fields(party + "ADEF"),
		"ACCOUNTCFG": strings.Fields(party),
		"CLASSCFG": strings.Fields(party + perUser + "JOBFLAGS PDEF PLIST HOSTLIST DEFAULT.FEATURES DEFAULT.WCLIMIT MAX.WCLIMIT MAXPROCPERJOB MAXNODEPERJOB MINPROC " +
			"NODEACCESSPOLICY"),
		"QOSCFG":  strings.Fields(shared + perUser + "QFLAGS XFTARGET"),
		"NODECFG": strings.Fields("FEATURES PARTITION MAXPROC MAXLOAD"),
		"SRCFG": strings.Fields("PERIOD DAYS STARTTIME ENDTIME WSTARTTIME WENDTIME HOSTLIST NODEFEATURES TASKCOUNT RESOURCES FLAGS " +
			"USERLIST GROUPLIST ACCOUNTLIST CLASSLIST QOSLIST"),
	}
})

var attributesUncarried = sync.OnceValue(func() qmgr.Groups {
	return qmgr.Groups{
		qmgr.Unneeded.For("DEPTH", "a reservation holds for every period to come"),
		qmgr.Unneeded.For("NAME ID", "it is only a label"),
		qmgr.Unsupported.For("MAXIJOB MAXIPROC MAXINODE MAXIPE MAXIPS MAXIWC MAXIMEM", noIdleLimit),
		qmgr.Unsupported.For("MAXPE MAXPS MAXWC MAXPEPERJOB", "limits count jobs, CPUs, GPUs, nodes and memory"),
		qmgr.Unsupported.For("OMAX*", "a job is under every limit that applies to it, and none replaces another"),
		qmgr.Unsupported.For("MAXJOB[* MAXPROC[* MAXNODE[* MAXMEM[*", "a queue or QOS has one limit for all its jobs, and one that is the same for each user"),
		qmgr.Unsupported.For("QTTARGET QTWEIGHT XFWEIGHT", "a QOS has a priority and an expansion_target, and the weights are the same for all"),
		qmgr.Unsupported.For("TIMELIMIT MAXTIME", "a reservation admits jobs by their owner, account, queue or QOS, not by their length"),
		qmgr.Unsupported.For("CHARGEACCOUNT", noBank),
		qmgr.Unsupported.For("PRIORITYF", "placement.order chooses among nodes"),
		qmgr.Unsupported.For("MAXJOBPERUSER MAXPROCPERUSER ACCESS OWNER PLIST PDEF ALIST JOBFLAGS OVERRUN WCOVERRUN MAXPROCPERNODE MAXPROCPERNODEPERQUEUE MAXPROCPERCLASS OCNODE OCDPROCFACTOR STATE GRES ARCH OS "+
			"NETWORK NODETYPE SPEED PROCSPEED FRAME SLOT SIZE IDLETIME JOBATTRLIST PROCLIMIT TASKLIMIT TPN", nothingLikeIt),
	}
})

// olderForm gives the parameter and attribute that a name such as SRHOSTLIST stands for.
func olderForm(name string) (parameter, attribute string) {
	if attribute, ok := map[string]string{"QOSPRIORITY": "PRIORITY", "QOSFLAGS": "QFLAGS", "QOSTARGETXF": "XFTARGET", "QOSTARGETQT": "QTTARGET",
		"QOSXFWEIGHT": "XFWEIGHT", "QOSQTWEIGHT": "QTWEIGHT"}[name]; ok {
		return "QOSCFG", attribute
	}
	rest, ok := strings.CutPrefix(name, "SR")
	if rest == "FEATURES" {
		rest = "NODEFEATURES"
	}
	if ok && (slices.Contains(mauiAttributes()["SRCFG"], rest) || attributesUncarried().Find(rest) != nil || rest == "PARTITION" || rest == "PRIORITY") {
		return "SRCFG", rest
	}
	return "", ""
}

var mauiNames = sync.OnceValue(func() []string {
	names := slices.Concat(mauiCarried(), mauiUncarried().Names())
	for name := range mauiAttributes() {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
})

func isMauiParameter(name string) bool {
	_, older := olderForm(name)
	return older != "" || mauiAttributes()[name] != nil || slices.Contains(mauiCarried(), name) || mauiUncarried().Find(name) != nil
}

// likelyParameter knows the names that Maui's manual gives and its parser lacks.
func likelyParameter(name string) string {
	if real, ok := map[string]string{"TARGWEIGHT": "TARGETWEIGHT", "SERVWEIGHT": "SERVICEWEIGHT", "RESOURCEWEIGHT": "RESWEIGHT"}[name]; ok {
		name = real
	}
	return qmgr.Likely(name, mauiNames())
}

// attributeVerdict is for an attribute that is not carried over.
func attributeVerdict(parameter, key string) error {
	if verdict := attributesUncarried().Find(key); verdict != nil {
		return verdict
	} else if key == "FLAGS" {
		return fmt.Errorf("FLAGS is not a name that Maui's parser has here: did you mean %s?", map[bool]string{true: "QFLAGS", false: "JOBFLAGS"}[parameter == "QOSCFG"])
	}
	for _, keys := range mauiAttributes() {
		if slices.Contains(keys, key) {
			return fmt.Errorf("batchd has nothing like it for a %s", parameter)
		}
	}
	return fmt.Errorf("%s has no such attribute, so it had no effect%s", parameter, qmgr.Likely(key, append(slices.Clip(mauiAttributes()[parameter]), attributesUncarried().Names()...)))
}

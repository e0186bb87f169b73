package pbs

// Errno is one of Torque's error numbers. A command exits with it, modulo 256.
type Errno int

// The error numbers that the commands give.
const (
	ErrUnknownJob       Errno = 15001
	ErrUnknownAttribute Errno = 15002
	ErrInvalidRequest   Errno = 15004
	ErrUnauthorized     Errno = 15007
	ErrSystem           Errno = 15012
	ErrUnknownSignal    Errno = 15015
	ErrBadValue         Errno = 15016
	ErrBadState         Errno = 15018
	ErrUnknownQueue     Errno = 15020
	ErrQueueDisabled    Errno = 15023
	ErrUnsupported      Errno = 15031
	ErrResourceLimits   Errno = 15038
	ErrNoResources      Errno = 15046
	ErrQueueFull        Errno = 15048
	ErrBadDependency    Errno = 15056
	ErrUnknownNode      Errno = 15064
	ErrUserQueueFull    Errno = 15076
	// ErrFinished is PBS Pro's.
	ErrFinished Errno = 15139
)

// ExitStatus is the status of a command that met the error.
func (e Errno) ExitStatus() int { return int(e) % 256 }

// Error is the text that programs look for.
func (e Errno) Error() string {
	switch e {
	case ErrUnknownJob:
		return "Unknown Job Id Error"
	case ErrUnknownAttribute:
		return "Undefined attribute"
	case ErrInvalidRequest:
		return "Invalid request"
	case ErrUnauthorized:
		return "Unauthorized Request"
	case ErrUnknownSignal:
		return "Unknown/illegal signal name"
	case ErrUnsupported:
		return "No support for requested service"
	case ErrBadDependency:
		return "Invalid Job Dependency"
	case ErrBadValue:
		return "Illegal attribute or resource value for"
	case ErrBadState:
		return "Request invalid for state of job"
	case ErrUnknownQueue:
		return "Unknown queue"
	case ErrQueueDisabled:
		return "Queue is not enabled"
	case ErrResourceLimits:
		return "Job exceeds queue resource limits"
	case ErrNoResources:
		return "Resource temporarily unavailable"
	case ErrQueueFull:
		return "Maximum number of jobs already in queue"
	case ErrUnknownNode:
		return "Unknown node"
	case ErrUserQueueFull:
		return "Maximum number of jobs already in queue for user"
	case ErrFinished:
		return "Job has finished, use -x or -H to obtain historical job information"
	default:
		return "System error"
	}
}

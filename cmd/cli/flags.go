package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/batchd/batchd/api/units"
)

// parsedValue is a flag that one of the units functions reads.
type parsedValue[T comparable] struct {
	value  *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v parsedValue[T]) Type() string { return v.kind }

func (v parsedValue[T]) Set(text string) (err error) {
	*v.value, err = v.parse(text)
	return err
}

func (v parsedValue[T]) String() string {
	var zero T
	if *v.value == zero {
		return ""
	}
	return v.format(*v.value)
}

func durationValue(value *time.Duration) pflag.Value {
	return parsedValue[time.Duration]{value, "DURATION", units.ParseDuration, units.FormatDuration}
}

func sizeValue(value *uint64) pflag.Value {
	return parsedValue[uint64]{value, "SIZE", units.ParseSize, units.FormatSize}
}

package units

import (
	"fmt"
	"sync"
	"time"
	// Whichever server leads must know the zone, even on a host with no zone files.
	_ "time/tzdata"
)

var zones sync.Map

// LoadZone finds a time zone by its IANA name. An empty name is this host's own zone.
func LoadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.Local, nil
	}
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("%.60q is not a time zone: write a name such as Europe/Stockholm or UTC", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

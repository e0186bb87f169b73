package units

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

const (
	// maxNumberBytes keeps exact arithmetic cheap.
	maxNumberBytes = 100
	sizePrefixes   = "kmgtpe"
	wordBytes      = 8
)

// ParseSize reads 512M, 4gb, 1.5GiB or a bare number of bytes, in powers of
// 1024 and any letter case. PBS's w counts words of 8 bytes.
func ParseSize(text string) (uint64, error) {
	number, suffix := cutNumber(strings.ToLower(strings.TrimSpace(text)))
	suffix = strings.TrimSpace(suffix)
	unit := uint64(1)
	if suffix != "" {
		if power := strings.IndexByte(sizePrefixes, suffix[0]) + 1; power > 0 {
			unit <<= 10 * power
			suffix = strings.TrimPrefix(suffix[1:], "i")
		}
	}
	if suffix == "w" {
		unit, suffix = unit*wordBytes, ""
	}
	n, ok := scale(number, unit)
	switch {
	case !ok || suffix != "" && suffix != "b":
		return 0, fmt.Errorf("%.40q is not a size: write 512M, 4gb or 4GiB", text)
	case !n.IsUint64():
		return 0, fmt.Errorf("%.40q is too large: a size must be under 16E", text)
	}
	return n.Uint64(), nil
}

// FormatSize writes a size for people, to one decimal place: 900B, 512M, 1.5G.
func FormatSize(bytes uint64) string {
	value, suffix := float64(bytes), "B"
	for _, prefix := range strings.ToUpper(sizePrefixes) {
		if value < 1023.95 {
			break
		}
		value, suffix = value/1024, string(prefix)
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + suffix
}

// ExactSize writes a size in the largest unit that divides it, as Torque does: 900b, 1536mb.
func ExactSize(bytes uint64) string {
	unit := ""
	for i := 0; bytes > 0 && bytes%1024 == 0 && i < strings.IndexByte(sizePrefixes, 'e'); i++ {
		bytes, unit = bytes/1024, sizePrefixes[i:i+1]
	}
	return strconv.FormatUint(bytes, 10) + unit + "b"
}

// cutNumber splits text after its leading digits and dots.
func cutNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, ".0123456789")
	return text[:len(text)-len(rest)], rest
}

// scale multiplies a plain decimal number by unit exactly, rounding up so that no one gets less than they asked for.
func scale(number string, unit uint64) (*big.Int, bool) {
	if _, rest := cutNumber(number); rest != "" || len(number) > maxNumberBytes {
		return nil, false
	}
	whole, fraction, _ := strings.Cut(number, ".")
	n, ok := new(big.Int).SetString(whole+fraction, 10)
	if !ok {
		return nil, false
	}
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil)
	n.Mul(n, new(big.Int).SetUint64(unit)).Add(n, divisor).Sub(n, big.NewInt(1))
	return n.Quo(n, divisor), true
}

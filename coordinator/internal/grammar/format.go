package grammar

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	leapYear    = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	year        = `([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	monthAndDay = `((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	date        = `(` + year + `-` + monthAndDay + `|` + leapYear + `-02-29)`
	hourMinute  = `([01]\d|2[0-3]):[0-5]\d`
	timeOfDay   = hourMinute + `:[0-5]\d(\.\d{1,9})?(Z|[+-]` + hourMinute + `)`

	durationTime = `T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S)`
	durationDate = `(\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D)`

	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(\.` + octet + `){3}`

	// A host is at most 6 labels of 30 characters, and a last one of letters, which keeps it under 253.
	hostLabel = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,28}[a-zA-Z0-9])?`
	topLabel  = `[a-zA-Z]{2,24}`
	host      = `(` + hostLabel + `\.){0,6}` + topLabel
	mailAtom  = `[a-zA-Z0-9_%+'-]`
	email     = mailAtom + `{1,20}(\.` + mailAtom + `{1,20}){0,2}@(` + hostLabel + `\.){1,4}` + topLabel

	uriCharacter = `([a-zA-Z0-9._~!$&'()*+,;=:@/-]|%[0-9a-fA-F]{2})`
	uriTail      = `(\?(` + uriCharacter + `|\?)*)?(#(` + uriCharacter + `|\?)*)?`
	port         = `:([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])`
	// Only the address of a service may have a user and a password, since any host could otherwise become a user's name.
	login = `(postgres(ql)?|mysql|mariadb|mongodb|rediss?|amqps?|nats|s?ftp|ssh|git)(\+[a-z0-9]{1,12})?://([a-zA-Z0-9._~:-]|%[0-9a-fA-F]{2})+@`
	uri   = `(([a-z][a-z0-9+.-]{0,23}://|` + login + `)(` + host + `|` + ipv4 + `)(` + port + `)?(/` + uriCharacter + `*)?|file:///` + uriCharacter + `*)` + uriTail +
		`|(urn|mailto|tel):[a-zA-Z0-9+]` + uriCharacter + `*`
	uriReference = uri + `|(/|/?[a-zA-Z0-9._~-]+(/` + uriCharacter + `*)?)` + uriTail

	uriVariables = `\{[+#./;?&]?\w+\*?(,\w+\*?)*\}`
	uriTemplate  = `([a-z]{1,24}://[a-zA-Z0-9._-]*)?(/([a-zA-Z0-9._~!$&()*+,;=:@/?-]|` + uriVariables + `)*)?`

	base64        = `([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?`
	ipv4Interface = ipv4 + `(/(3[0-2]|[12]?\d))?`

	jsonPointer = `(/([^/~]|~[01])*)*`
	regexAtom   = `([^\\^$.|?*+()[\]{}]|\.|\\[dDsSwW\\^$.|?*+()[\]{}/]|\[\^?(a-z|A-Z|0-9|a-f|A-F|[a-zA-Z0-9_. @+]|\\[dsw.-])+-?\])`
	regexCount  = `([?*+]\??|\{[1-9]\d?,?\}|\{[01],[1-9]\d?\}|\{[2-9],[1-9]\d\})?`
	regex       = `\^?(` + regexAtom + regexCount + `|\||\((\?:)?(` + regexAtom + regexCount + `|\|)*\)` + regexCount + `)*\$?`
)

// formats holds a pattern for the usual values of each format. Any other format is an annotation, as JSON Schema says.
var formats = map[string]string{
	"date":          date,
	"time":          timeOfDay,
	"date-time":     date + `T` + timeOfDay,
	"duration":      `P(` + durationDate + `(` + durationTime + `)?|` + durationTime + `|\d{1,4}W)`,
	"email":         email,
	"hostname":      host,
	"ipv4":          ipv4,
	"ipv6":          ipv6(),
	"ipvanyaddress": ipv4 + `|` + ipv6(),
	"uri":           uri,
	"url":           uri,
	"uri-reference": uriReference,
	"uuid":          uuid(`[0-9a-fA-F]`, `[0-9a-fA-F]`),
	"uuid1":         uuid("1", "[89abAB]"),
	"uuid3":         uuid("3", "[89abAB]"),
	"uuid4":         uuid("4", "[89abAB]"),
	"uuid5":         uuid("5", "[89abAB]"),
	"uuid7":         uuid("7", "[89abAB]"),
	"base64":        base64,

	"idn-email":             email,
	"idn-hostname":          host,
	"iri":                   uri,
	"iri-reference":         uriReference,
	"uri-template":          uriTemplate,
	"json-pointer":          jsonPointer,
	"relative-json-pointer": `(0|[1-9]\d{0,8})(#|` + jsonPointer + `)`,
	"regex":                 regex,

	// These are pydantic's and OpenAPI's, which come with no pattern of their own.
	"byte":            base64,
	"fraction":        `-?\d{1,19}(/[1-9]\d{0,18}|\.\d{1,19})?`,
	"name-email":      `[a-zA-Z\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{17F}]+( [a-zA-Z\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{17F}'-]+)* <` + email + `>|` + email,
	"multi-host-uri":  uri,
	"ipv4interface":   ipv4Interface,
	"ipv6interface":   ipv6Interface(),
	"ipvanyinterface": ipv4Interface + `|` + ipv6Interface(),
	"ipv4network":     ipv4Network(0),
	"ipv6network":     ipv6Network(),
	"ipvanynetwork":   ipv4Network(0) + `|` + ipv6Network(),
}

func uuid(version, variant string) string {
	const hex = `[0-9a-fA-F]`
	return hex + `{8}-` + hex + `{4}-` + version + hex + `{3}-` + variant + hex + `{3}-` + hex + `{12}`
}

// ipv6 is eight groups, or up to seven around a "::".
func ipv6() string {
	groups := func(least, most int) string {
		if most == 0 {
			return ""
		}
		return fmt.Sprintf(`([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){%d,%d}){%d,1}`, max(least-1, 0), most-1, min(least, 1))
	}
	forms := []string{groups(8, 8)}
	for before := range 8 {
		forms = append(forms, groups(before, before)+"::"+groups(0, 7-before))
	}
	return strings.Join(forms, "|")
}

func ipv6Interface() string { return `(` + ipv6() + `)(/(12[0-8]|1[01]\d|[1-9]?\d))?` }

// ipv4Network matches a network from one of its octets on. No bit may be set beyond its prefix.
func ipv4Network(octets int) string {
	zeros := strings.Repeat(`\.0`, 3-octets)
	var forms []string
	if octets == 0 {
		forms = append(forms, `0`+zeros+`/0`)
	}
	for bits := 1; bits < 8; bits++ {
		forms = append(forms, fmt.Sprintf("%s%s/%d", numbers(0, 255, 256>>bits), zeros, 8*octets+bits))
	}
	rest := fmt.Sprintf("%s/%d", zeros, 8*octets+8)
	if octets < 3 {
		rest += `|\.` + ipv4Network(octets+1)
	}
	return `(` + strings.Join(forms, "|") + `|` + octet + `(` + rest + `))`
}

// ipv6Network matches whole groups before a "::", with a prefix that covers them.
func ipv6Network() string {
	forms := []string{"::/0"}
	for groups := 1; groups < 8; groups++ {
		forms = append(forms, fmt.Sprintf("([0-9a-fA-F]{1,4}:){%d}:/%s", groups, numbers(16*groups, 128, 1)))
	}
	return strings.Join(forms, "|")
}

func numbers(from, to, step int) string {
	var texts []string
	for n := from; n <= to; n += step {
		texts = append(texts, strconv.Itoa(n))
	}
	return `(` + strings.Join(texts, "|") + `)`
}

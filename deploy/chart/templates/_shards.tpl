{{/* Selects the pods of one set of shards. Takes the root and the set's name. */}}
{{- define "gatherd.setLabels" -}}
{{ include "gatherd.labels" (first .) }}
app.kubernetes.io/component: shard
gatherd/set: {{ last . | quote }}
{{- end }}

{{/*
The groups of pods that are alike, in JSON: one for each shard of each set, or else just one. Each
has `name`, `labels` and `load`. A shard's also has `set`, `flags`, and in `layout` all that the
servers of its set must agree on.
*/}}
{{- define "gatherd.groups" }}
{{- $name := include "gatherd.name" . }}
{{- $groups := list }}
{{- range $set, $own := (.Values.shards).sets }}
  {{- $load := deepCopy $.Values.load }}
  {{- /* Not merged, which would give a volume two sources. */}}
  {{- range $key, $value := pick $own "volume" "path" "only" }}{{ $_ := set $load $key $value }}{{ end }}
  {{- $layout := merge (pick $own "count" "version" "above") (pick $load "volume" "path" "only") }}

  {{- $names := list }}
  {{- $flags := list }}
  {{- range $shard := until (int $own.count) }}
    {{- $names = append $names (printf "%s-%s-%d" $name $set $shard) }}
    {{- $flags = append $flags (printf "--shard-address=dns:///%s.%s.svc:50051" (last $names) $.Release.Namespace) }}
  {{- end }}
  {{- with $own.version }}{{ $flags = append $flags (print "--shard-version=" .) }}{{ end }}
  {{- with $own.above }}{{ $flags = append $flags (print "--shard-above=" .) }}{{ end }}

  {{- range $shard, $name := $names }}
    {{- $labels := set (include "gatherd.setLabels" (list $ $set) | fromYaml) "gatherd/shard" (toString $shard) }}
    {{- $flags := prepend $flags (print "--shard=" $shard) }}
    {{- $groups = append $groups (dict "name" $name "labels" $labels "load" $load "set" $set "flags" $flags "layout" (toJson $layout)) }}
  {{- end }}
{{- end }}
{{- $whole := dict "name" $name "labels" (include "gatherd.serverLabels" . | fromYaml) "load" .Values.load }}
{{- $groups | default (list $whole) | toJson }}
{{- end }}

{{/* The fewest pods that a group has. Takes the values. */}}
{{- define "gatherd.fewestPods" -}}
{{ if .autoscaling.enabled }}{{ .autoscaling.minReplicas }}{{ else }}{{ .replicas }}{{ end }}
{{- end }}

{{/* Refuses values that do not go with shards. Takes the values. */}}
{{- define "gatherd.checkShards" }}
{{- if not (hasKey (default dict .shards.sets) .shards.serve) }}
{{- fail (printf "shards.serve is %q, but must name one of shards.sets" .shards.serve) }}
{{- end }}
{{- if .writable }}
{{- fail "shards are read-only, so they cannot be writable" }}
{{- end }}
{{- if ne .load.device "cpu" }}
{{- fail "shards keep their rows on the host, so load.device must be cpu" }}
{{- end }}
{{- range .extraArgs }}
{{- if regexMatch "^--(load|map|only|shard|shard-(above|address|version))(=|$)" . }}
{{- fail (print "extraArgs has " . ", which would make shards disagree in an update; use shards.sets") }}
{{- end }}
{{- end }}

{{- /* As Kubernetes counts: a percentage rounds down, and with no surge at least one pod stops. */}}
{{- $pods := include "gatherd.fewestPods" . | int }}
{{- $limit := dig "maxUnavailable" "25%" (default dict .rollingUpdate) | toString }}
{{- $stopped := ternary (div (mul (trimSuffix "%" $limit) $pods) 100) (int $limit) (hasSuffix "%" $limit) }}
{{- if has (toString (.rollingUpdate).maxSurge) (list "0" "0%") }}{{ $stopped = max $stopped 1 }}{{ end }}
{{- if and $pods (ge $stopped $pods) }}
{{- fail "rollingUpdate would stop all of a shard's pods at once; lower its maxUnavailable, or add replicas" }}
{{- end }}
{{- end }}

{{/*
Refuses an upgrade that would fail the calls of a running release. Only `helm install` and
`helm upgrade` can look at the cluster; for `helm template` it is empty.
*/}}
{{- define "gatherd.checkUpgrade" }}
{{- with lookup "v1" "Service" .Release.Namespace (include "gatherd.name" .) }}
{{- $old := dig "spec" "selector" "gatherd/set" "" . }}
{{- $new := default "" ($.Values.shards).serve }}
{{- if ne (empty $old) (empty $new) }}
{{- fail "a running release cannot gain or lose its shards; install another, or uninstall this one first" }}
{{- end }}
{{- if and $old (not (hasKey $.Values.shards.sets $old)) }}
{{- fail (print "clients are using the set " $old "; remove it only after an upgrade has changed shards.serve") }}
{{- end }}

{{- range $group := include "gatherd.groups" $ | fromJsonArray }}
{{- if has .set (list $old $new) }}
  {{- $live := lookup "apps/v1" "Deployment" $.Release.Namespace .name }}
  {{- $status := default dict $live.status }}
  {{- $layout := dig "metadata" "annotations" "gatherd/layout" "" $live }}
  {{- if and $status.readyReplicas (ne $layout .layout) }}
  {{- fail (printf "the set %s has %s, and a rolling update to %s would fail calls; add a second set, and then change shards.serve" .set $layout .layout) }}
  {{- end }}
  {{- $rolledOut := and $live (eq (int $status.observedGeneration) (int $live.metadata.generation)) (eq (int $status.updatedReplicas) (int $status.replicas)) }}
  {{- $available := ge (int $status.availableReplicas) (include "gatherd.fewestPods" $.Values | max 1) }}
  {{- if and (ne .set $old) (not (and $rolledOut $available)) }}
  {{- fail (printf "%s is not ready; start the set %s with one upgrade, and change shards.serve with the next" .name .set) }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

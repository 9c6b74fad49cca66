-- A headline may have a name twice, and the table has it once.
select src.id as article, e.text as name, e.kind, companies.sector, max(e.score) as score
from src
cross join unnest(entities(title)) as e
left join companies on companies.name = e.text and e.kind = 'ORG'
group by src.id, e.text, e.kind, companies.sector
